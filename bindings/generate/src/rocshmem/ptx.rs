//! Turns the PTX of the entry points into inline assembly, which is the one way to have nvcc inline
//! code that it did not compile.
//!
//! The result needs no device link, and suits every GPU that runs the PTX.

use super::entry::Entry;
use super::ptx_calls::Functions;
use super::ptx_lift::{Lifted, lift, spell_whole};
use super::routing::device_functions;

/// A variable in shared memory. It becomes the operand after the parameters.
const WORKGROUP_WORD: &str = "oxshmem_workgroup_word";
/// The shared memory that bulk copies pass through. It becomes the next operand.
const STAGE: &str = "oxshmem_stage";
/// Instructions that GPUs lack before sm_90.
const BULK_COPY: [&str; 3] = ["cp.async.bulk", "mbarrier.", "fence.proxy"];

/// LLVM's classes of registers with their widths, and names for them that do not hide the caller's.
const REGISTERS: [(&str, u32, &str); 6] = [
    ("rd", 64, "D"),
    ("rs", 16, "H"),
    ("r", 32, "R"),
    ("p", 1, "P"),
    ("SP", 64, "S"),
    ("SPL", 64, "SL"),
];

/// The class of the register whose name `text` starts with, less its `%`.
fn class_of(text: &str) -> Option<(&'static str, u32, &'static str)> {
    let letters = text.split(|c: char| !c.is_ascii_alphabetic()).next()?;
    REGISTERS.into_iter().find(|class| class.0 == letters)
}

/// `code` with each `%` doubled, as a template needs, and LLVM's registers renamed.
fn rename_registers(code: &str) -> String {
    let mut parts = code.split('%');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |renamed, part| match class_of(part) {
        Some((old, _, new)) => format!("{renamed}%%{new}{}", &part[old.len()..]),
        None => format!("{renamed}%%{part}"),
    })
}

/// `ld.param.TYPE REGISTER,[NAME_param_INDEX+OFFSET];` as a read of a 64-bit operand.
fn read_parameter(statement: &str, first_operand: usize) -> Option<String> {
    let (kind, rest) = statement.strip_prefix("ld.param.")?.split_once(' ')?;
    let (register, address) = rest.split_once(",[")?;
    let (_, place) = address.strip_suffix("];")?.rsplit_once("_param_")?;
    let (index, offset) = place.split_once('+').unwrap_or((place, "0"));
    let operand = first_operand + index.parse::<usize>().ok()?;
    let (width, shift) = (kind[1..].parse::<u32>().ok()?, 8 * offset.parse::<u32>().ok()?);
    let sign = if kind.starts_with('s') { 's' } else { 'u' };
    let (_, bits, _) = class_of(register.strip_prefix('%')?)?;
    let convert = format!("cvt.{sign}{bits}.{sign}{width} {}", rename_registers(register));
    Some(match shift {
        0 => format!("{convert},%{operand};"),
        _ => format!("{{.reg .b64 %%part;shr.b64 %%part,%{operand},{shift};{convert},%%part;}}"),
    })
}

/// `line` without its comment and spare spaces.
pub(super) fn squeezed(line: &str) -> String {
    let code = line.split("//").next().unwrap_or_default();
    code.split_whitespace().collect::<Vec<_>>().join(" ").replace(", ", ",")
}

/// Arithmetic on a pair of 16-bit integers, which GPUs lack before sm_90, done on each half.
fn by_halves(statement: &str) -> Option<String> {
    let (opcode, operands) = statement.strip_suffix(';')?.split_once("16x2 ")?;
    let [result, left, right] = Vec::from_iter(operands.split(','))[..] else { return None };
    [".s", ".u"].iter().any(|sign| opcode.ends_with(sign)).then(|| {
        format!(
            "{{.reg .b16 %half<4>;mov.b32 {{%half0,%half1}},{left};mov.b32 {{%half2,%half3}},{right};\
             {opcode}16 %half0,%half0,%half2;{opcode}16 %half1,%half1,%half3;\
             mov.b32 {result},{{%half0,%half1}};}}"
        )
    })
}

/// A line of any function's body as a line of a template, whose operand `word` is the shared word.
pub(super) fn statement(line: &str, word: usize) -> String {
    let code = squeezed(line);
    rename_registers(&by_halves(&code).unwrap_or(code))
        .replace("$L__BB", "_L")
        .replace(WORKGROUP_WORD, &format!("%{word}"))
        .replace('"', "\\\"")
}

/// `code` as it can stand in a template. Tables of constants, and whatever else lies outside the
/// function `name`, would be left behind.
pub(super) fn without_outsiders(code: String, line: &str, name: &str) -> Result<String, String> {
    match ["_ZN", "_R", "anon_", "$"].iter().any(|word| code.contains(word)) {
        true => Err(format!("{name} cannot be inline assembly, because of `{}`", line.trim())),
        false if BULK_COPY.iter().any(|name| code.contains(name)) => {
            Ok(format!("\" OXSHMEM_IF_BULK_COPY(\"{code}\") \""))
        }
        false => Ok(code),
    }
}

/// Adds the operands after the parameters, for a `body` that calls the functions `called`. Returns its
/// `code` with their numbers, which start after the `outputs`.
pub(super) fn add_inputs(
    mut code: String,
    body: &str,
    called: &[String],
    ptx: &str,
    outputs: usize,
    inputs: &mut Vec<String>,
) -> Result<String, String> {
    inputs.extend(body.contains(WORKGROUP_WORD).then(|| "\"r\"(OXSHMEM_WORKGROUP_WORD)".into()));
    if code.contains(STAGE) {
        let size = ptx.split_once(&format!("{STAGE}[")).and_then(|(_, rest)| rest.split_once(']'));
        code = code.replace(STAGE, &format!("%{}", outputs + inputs.len()));
        inputs.push(format!("\"r\"(stage<{}>())", size.ok_or("the PTX lacks its stage")?.0));
    }
    inputs.extend(called.iter().map(|name| format!("\"l\"({name})")));
    Ok(code)
}

/// A line of an entry point's body as a line of the template.
fn translate(line: &str, entry: &Entry) -> Result<String, String> {
    let first_operand = usize::from(entry.returns != "void ");
    if let Some(read) = read_parameter(&squeezed(line), first_operand) {
        return Ok(read);
    }
    let code = statement(line, first_operand + entry.parameters.len())
        .replace("st.param.b32 [func_retval0],%%D", "cvt.u32.u64 %0,%%D")
        .replace("st.param.b32 [func_retval0]", "mov.b32 %0")
        .replace("st.param.b64 [func_retval0]", "mov.b64 %0")
        .replace("ret;", "bra _Lend;");
    if code.contains("func_retval") || code.contains(&format!("{}_param_", entry.name)) {
        return Err(format!("{} passes a value in an unknown way: `{}`", entry.name, line.trim()));
    }
    without_outsiders(code, line, &entry.name)
}

fn definition(entry: &Entry, ptx: &str, functions: &mut Functions) -> Result<String, String> {
    let body = ptx
        .split_once(&format!(" {}(", entry.name))
        .and_then(|(_, rest)| rest.split_once("\n{\n")?.1.split_once("\n}\n"))
        .ok_or_else(|| format!("the PTX lacks {}", entry.name))?
        .0;
    let (body, called) = &functions.add_for(ptx, body)?;
    let names: Vec<_> = entry.parameters.iter().map(|(_, name)| *name).collect();
    let inlining = if entry.is_far() { "OXSHMEM_FAR_ENTRY" } else { "OXSHMEM_ENTRY" };
    let head = format!("{}{inlining} {}", entry.callers.space(), entry.prototype());
    if let Some(statements) = spell_whole(body, &names, entry.returns) {
        return Ok(format!("{head} {{ {statements}}}\n"));
    }
    let lifted = if entry.is_far() { Lifted::nothing_of(body) } else { lift(body, &names) };
    let lines = lifted.body.lines().map(|line| translate(line, entry));
    let code = lines.collect::<Result<String, _>>()?;

    let mut inputs: Vec<_> =
        entry.parameters.iter().map(|(_, name)| format!("\"l\"((uint64_t){name})")).collect();
    let code =
        add_inputs(code, body, called, ptx, usize::from(entry.returns != "void "), &mut inputs)?;
    let code = Lifted::number_operands(&code, usize::from(entry.returns != "void ") + inputs.len());
    inputs.extend(lifted.inputs);
    let (declare, output, give) = match entry.returns {
        "void " => (String::new(), "", ""),
        "int " => ("int result; ".into(), "\"=r\"(result)", " return result;"),
        c => (format!("{c}result; "), "\"=l\"(result)", " return result;"),
    };
    // What reads only constants can be shared between calls, and moved out of loops.
    let effects = code.replace("ld.const", "");
    let is_pure = !["ld.", "st.", "atom.", "red.", "bar", "fence", "trap", "call"]
        .iter()
        .any(|instruction| effects.contains(instruction));
    let (volatile, clobbers) = if is_pure { ("", "") } else { (" volatile", " : \"memory\"") };
    Ok(format!(
        "{head} {{ {}{declare}asm{volatile}(\"{{{code}_Lend:}}\" : {output} : {}{clobbers});{give} }}\n",
        lifted.prologue,
        inputs.join(", "),
    ))
}

/// The headers that define the entry points of kernels, from the `ptx` of `oxshmem-abi`. The second
/// has the far forms, if that was built with them.
pub fn inline_ptx(ptx: &str, has_network: bool) -> Result<[String; 2], String> {
    // Outside a kernel the two mean the same.
    let ptx = &ptx.replace(".param::func", ".param");
    let mut functions = Functions::default();
    let mut header = |is_far: bool| -> Result<String, String> {
        let wanted =
            device_functions().filter(|it| it.is_far() == is_far && (has_network || !is_far));
        let entries = wanted.map(|entry| definition(&entry, ptx, &mut functions));
        let entries = entries.collect::<Result<String, _>>()?;
        let heading = "// oxshmem's device code, compiled from Rust. rocshmem.hpp includes it.\n";
        Ok([heading, &std::mem::take(&mut functions.text), &entries].concat())
    };
    Ok([header(false)?, header(true)?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rocshmem::entry::entries;

    fn of_g(line: &str) -> Result<String, String> {
        translate(line, entries().iter().find(|entry| entry.name == "oxshmem_g_u32").unwrap())
    }

    #[test]
    fn parameters_and_results_become_operands() {
        for (line, expected) in [
            ("\tld.param.s32 \t%rd1, [oxshmem_g_u32_param_4];", "cvt.s64.s32 %%D1,%5;"),
            ("\tld.param.b8 \t%rs2, [oxshmem_g_u32_param_0];", "cvt.u16.u8 %%H2,%1;"),
            ("\tst.param.b64 \t[func_retval0], %rd3;", "mov.b64 %0,%%D3;"),
            ("\t@%p1 bra \t$L__BB7_2; // far", "@%%P1 bra _L7_2;"),
            ("\tmov.u32 \t%r1, %tid.x;", "mov.u32 %%R1,%%tid.x;"),
        ] {
            assert_eq!(of_g(line).unwrap(), expected);
        }
        let high_half = of_g("ld.param.b32 %r1, [oxshmem_g_u32_param_2+4];").unwrap();
        assert!(high_half.contains("%3,32;cvt.u32.u32 %%R1"), "{high_half}");
    }

    #[test]
    fn only_pairs_of_integers_are_taken_apart() {
        let halves = of_g("min.s16x2 \t%r1, %r2, %r3;").unwrap();
        assert!(
            halves.contains("{%%half2,%%half3},%%R3;min.s16 %%half0,%%half0,%%half2;"),
            "{halves}"
        );
        assert_eq!(of_g("add.rn.f16x2 %r1, %r2, %r3;").unwrap(), "add.rn.f16x2 %%R1,%%R2,%%R3;");
    }

    #[test]
    fn what_lies_outside_the_function_is_refused() {
        for line in [
            "mov.b64 %rd1, _RNvCs1_5TABLE;",
            "mov.b64 %rd1, anon_$_12;",
            "mov.b64 %rd1, oxshmem_g_u32_param_0;",
            "st.param.b16 [func_retval0], %rs1;",
        ] {
            assert!(of_g(line).unwrap_err().contains("oxshmem_g_u32"));
        }
    }
}
