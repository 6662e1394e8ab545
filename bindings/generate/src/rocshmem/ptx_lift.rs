//! Lifts an entry point's opening arithmetic out of its assembly, and spells it in C++.
//!
//! nvcc moves no assembly out of a loop, and ptxas moves little. In C++, what a call works out from
//! its arguments, the state and the lane's place is folded, shared between calls and done before the
//! caller's loop, as it is in a Rust kernel. Arithmetic after a loop or a `pin_here` stays where it is.

use std::collections::{HashMap, HashSet};

use super::ptx::squeezed;

/// Stands in the assembly for each of [`Lifted::inputs`] in turn.
const OPERAND: &str = "LIFTED";

/// How the assembly of `read_constant_if` starts.
const LOOK_UP: &str = "{ .reg .pred %wanted;";
/// How the assembly of an access to a shared word starts.
const ON_GLOBAL: &str = "{ .reg .b64 %at; cvta.to.global.u64 %at,";
/// The header's function with a look-up's assembly.
const WINDOW: &str = "read_constant_if";

/// Each operation, and how C++ spells it on the operands `A`, `B` and `C`.
const SPELLINGS: [(&str, &str); 25] = [
    ("mov", "A"),
    ("cvt", "A"),
    ("add", "A + B"),
    ("sub", "A - B"),
    ("neg", "0 - A"),
    ("mul.lo", "A * B"),
    ("mad.lo", "A * B + C"),
    ("mul.wide", "int64_t(A) * uint64_t(B)"),
    ("and", "A & B"),
    ("or", "A | B"),
    ("xor", "A ^ B"),
    ("not", "A ^ ONES"),
    ("shl", "B < WIDTH ? A << (B & (WIDTH - 1)) : 0"),
    ("shr", "B < WIDTH ? A >> (B & (WIDTH - 1)) : 0"),
    ("shf.l.wrap", "__funnelshift_l(A, B, C)"),
    ("min", "A < B ? A : B"),
    ("max", "A > B ? A : B"),
    ("selp", "C ? A : B"),
    ("setp.eq", "A == B"),
    ("setp.ne", "A != B"),
    ("setp.lt", "A < B"),
    ("setp.le", "A <= B"),
    ("setp.gt", "A > B"),
    ("setp.ge", "A >= B"),
    ("clz", "__clzll(A) - (64 - WIDTH)"),
];

/// The operations whose result does not depend on whether their type has a sign.
const WRAPPING: [&str; 5] = ["add", "sub", "neg", "mul.lo", "mad.lo"];

/// An entry point in two parts.
pub(super) struct Lifted {
    /// C++ that comes before the assembly.
    pub(super) prologue: String,
    /// The PTX, which takes some values from an [`OPERAND`] instead of working them out.
    pub(super) body: String,
    pub(super) inputs: Vec<String>,
}

impl Lifted {
    pub(super) fn nothing_of(body: &str) -> Self {
        Self { prologue: String::new(), body: body.into(), inputs: Vec::new() }
    }

    /// `template`, made from the body, with the numbers of the inputs from `first` on.
    pub(super) fn number_operands(template: &str, first: usize) -> String {
        let mut parts = template.split(OPERAND);
        let start = parts.next().unwrap_or_default().to_owned();
        (first..).zip(parts).fold(start, |text, (number, part)| format!("{text}%{number}{part}"))
    }
}

/// The C++ type of a register, and the assembly's constraint for it.
fn type_of(register: &str) -> Option<(&'static str, char)> {
    match register.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "%rd" => Some(("uint64_t", 'l')),
        "%r" => Some(("uint32_t", 'r')),
        "%rs" => Some(("uint16_t", 'h')),
        "%p" => Some(("bool", 'r')),
        _ => None,
    }
}

/// The C++ type and the width of PTX's type `name`, if it is an integer or a predicate.
fn integer(name: &str) -> Option<(String, u32)> {
    match name.split_at_checked(1)? {
        ("p", "red") => Some(("bool".into(), 1)),
        ("b" | "u", width) => Some((format!("uint{width}_t"), width.parse().ok()?)),
        ("s", width) => Some((format!("int{width}_t"), width.parse().ok()?)),
        _ => None,
    }
}

fn registers_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '%').filter(|it| it.starts_with('%'))
}

/// The registers that `line` may write.
fn written_by(line: &str) -> impl Iterator<Item = &str> {
    // A look-up writes one register, and names it first in its third statement.
    let statements = if line.starts_with(LOOK_UP) { 2..3 } else { 0..usize::MAX };
    line.split(';').take(statements.end).skip(statements.start).flat_map(|statement| {
        let mut words = statement.split(' ').filter(|word| !word.starts_with('@'));
        let operands = words.find(|word| word.contains('%')).unwrap_or_default();
        let end = if operands.starts_with('{') { '}' } else { ',' };
        registers_in(operands.split(end).next().filter(|it| !it.starts_with('[')).unwrap_or(""))
    })
}

/// Whether each line can come after the start of a loop or a `pin_here`.
fn find_late(body: &str, lines: &[String]) -> Vec<bool> {
    let labels = lines.iter().enumerate().filter_map(|(at, it)| Some((it.strip_suffix(':')?, at)));
    let labels: HashMap<_, _> = labels.collect();
    let is_start = |line: &str| line.contains(".pragma") || line.ends_with("// pinned");
    let mut pending: Vec<_> =
        (0..).zip(body.lines()).filter(|it| is_start(it.1)).map(|it| it.0).collect();
    let mut is_late = vec![false; lines.len()];
    while let Some(at) = pending.pop() {
        if at == lines.len() || std::mem::replace(&mut is_late[at], true) {
            continue;
        }
        let line = lines[at].trim_end_matches(';');
        pending.extend(line.rsplit_once(' ').and_then(|(_, target)| labels.get(target)));
        let goes_on = !["bra", "ret", "trap"].iter().any(|end| line.starts_with(end));
        pending.extend(goes_on.then_some(at + 1));
    }
    is_late
}

/// What one line works out.
#[derive(Clone)]
struct Value {
    expression: String,
    /// The lines whose variables it names.
    uses: Vec<usize>,
    /// Whether the assembly has it as cheaply: an argument, a constant or the address of one.
    is_at_hand: bool,
}

struct Function<'a> {
    lines: &'a [String],
    parameters: &'a [&'a str],
    is_late: Vec<bool>,
    /// Whether no assembly is to be left.
    is_whole: bool,
    writers: HashMap<&'a str, Vec<usize>>,
    values: HashMap<usize, Option<Value>>,
    /// The lines whose variables the C++ has.
    defined: HashSet<usize>,
}

impl<'a> Function<'a> {
    /// `lines` are those of `body`, squeezed.
    fn new(body: &str, lines: &'a [String], parameters: &'a [&'a str], is_whole: bool) -> Self {
        let mut writers = HashMap::<_, Vec<usize>>::new();
        for (at, line) in lines.iter().enumerate().filter(|(_, line)| !line.starts_with(".reg")) {
            for register in written_by(line) {
                // LLVM copies a line into both arms of a branch, and that is still one value.
                let known = writers.entry(register).or_default();
                known.extend((!known.iter().any(|&it| lines[it] == *line)).then_some(at));
            }
        }
        let (is_late, values) = (find_late(body, lines), HashMap::new());
        Self { lines, parameters, is_late, is_whole, writers, values, defined: HashSet::new() }
    }

    fn value(&mut self, at: usize) -> Option<Value> {
        if !self.values.contains_key(&at) {
            // A value that depends on itself finds this.
            self.values.insert(at, None);
            let value = self.spell(at).filter(|value| value.is_at_hand || !self.is_late[at]);
            self.values.insert(at, value);
        }
        self.values[&at].clone()
    }

    /// `text` in C++, if it has one value throughout the call. Its line joins `uses`.
    fn operand(&mut self, text: &str, uses: &mut Vec<usize>) -> Option<String> {
        Some(match text.split_once('.') {
            Some(("%tid", axis)) => format!("threadIdx.{axis}"),
            Some(("%ntid", axis)) => format!("blockDim.{axis}"),
            _ if text.starts_with('%') => {
                let &[at] = &self.writers.get(text)?[..] else { return None };
                // What depends on assembly would not leave a loop, and would lose its place in a branch.
                let value = self.value(at)?;
                (self.is_whole || !value.expression.starts_with(WINDOW)).then_some(())?;
                uses.push(at);
                format!("v{at}")
            }
            _ => format!("{}u", text.parse::<i128>().ok()? as u64),
        })
    }

    fn spell(&mut self, at: usize) -> Option<Value> {
        let lines = self.lines;
        if lines[at].starts_with(LOOK_UP) {
            return self.spell_look_up(at);
        }
        let (opcode, operands) = lines[at].strip_suffix(';')?.split_once(' ')?;
        let (operation, kind) = opcode.rsplit_once('.')?;
        let (mut c_type, width) = integer(kind)?;
        let (_, sources) = operands.split_once(',')?;
        let mut uses = Vec::new();
        if let Some(whole) = operands.strip_prefix("{_,").and_then(|it| it.split_once("},")) {
            let expression = format!("{} >> 32", self.operand(whole.1, &mut uses)?);
            return (opcode == "mov.b64").then_some(Value { expression, uses, is_at_hand: false });
        }
        let (result, _) = type_of(operands.split(',').next()?)?;
        let address = sources.trim_matches(['[', ']']);
        let (expression, is_at_hand) = match operation {
            "ld.param" => {
                let name =
                    self.parameters[address.rsplit_once("_param_")?.1.parse::<usize>().ok()?];
                (format!("{c_type}((uint64_t){name})"), true)
            }
            "ld.const" => (format!("state_at(here, {})", self.operand(address, &mut uses)?), true),
            _ => {
                let operation = match operation.strip_prefix("cvt.") {
                    Some(to) => {
                        integer(to).filter(|to| to.0.ends_with(&result[1..])).map(|_| "cvt")?
                    }
                    None => operation,
                };
                if WRAPPING.contains(&operation) {
                    c_type = format!("uint{width}_t");
                }
                let (_, spelling) = SPELLINGS.iter().find(|it| it.0 == operation)?;
                // A signed shift by more than the width is not zero.
                (opcode != "shr.s32" && opcode != "shr.s64").then_some(())?;
                let mut expression = spelling.replace("WIDTH", &width.to_string());
                expression = expression.replace("ONES", &format!("{}u", u64::MAX >> (64 - width)));
                for (letter, source) in ["A", "B", "C"].into_iter().zip(sources.split(',')) {
                    let spelled = format!("{c_type}({})", self.operand(source, &mut uses)?);
                    expression = expression.replace(letter, &spelled);
                }
                let is_state = |at: &usize| lines[*at].ends_with("_param_0];");
                (expression, !sources.contains("tid") && uses.iter().all(is_state))
            }
        };
        Some(Value { expression, uses, is_at_hand })
    }

    /// The C++ for the load or the store of a word on line `at`. PTX gives a volatile access the
    /// meaning of a relaxed one at system scope.
    fn spell_access(&mut self, at: usize, uses: &mut Vec<usize>) -> Option<String> {
        let lines = self.lines;
        let (address, access) = lines[at].strip_prefix(ON_GLOBAL)?.split_once("; ")?;
        let (opcode, operands) = access.strip_suffix("; }")?.split_once(' ')?;
        let (operation, kind) = opcode.split_once(".relaxed.sys.global.")?;
        let word = format!("*shared_word<{}>({})", integer(kind)?.0, self.operand(address, uses)?);
        match (operation, operands.split_once(',')?) {
            ("st", (_, value)) => Some(format!("{word} = {}", self.operand(value, uses)?)),
            ("ld", (register, _)) => {
                // The variable is defined here, in its place among the statements.
                let loaded =
                    Value { expression: word.clone(), uses: Vec::new(), is_at_hand: false };
                self.values.insert(at, Some(loaded));
                self.defined.insert(at);
                Some(format!("const {} v{at} = {word}", type_of(register)?.0))
            }
            _ => None,
        }
    }

    /// A `read_constant_if`. One that the arguments decide is a team's, which C++ can fold. One that
    /// the state decides is a PE's window, which calls can share, but only a real PE has.
    fn spell_look_up(&mut self, at: usize) -> Option<Value> {
        let lines = self.lines;
        let [_, _, wanted, _, otherwise, _, _, entry] =
            Vec::from_iter(registers_in(&lines[at]))[..]
        else {
            return None;
        };
        let mut uses = Vec::new();
        let wanted = self.operand(wanted, &mut uses)?;
        let is_window = self.reads_state(uses[0]);
        if is_window && lines[..at].iter().any(|line| self.may_guard_a_window(line)) {
            return None;
        }
        let (entry, otherwise) =
            (self.operand(entry, &mut uses)?, self.operand(otherwise, &mut uses)?);
        let expression = match is_window {
            true => format!("{WINDOW}({wanted}, {entry}, {otherwise})"),
            false => {
                format!("{wanted} ? *reinterpret_cast<const uint64_t *>({entry}) : {otherwise}")
            }
        };
        Some(Value { expression, uses, is_at_hand: false })
    }

    /// Whether `line` is a branch that might keep a wrong PE from a look-up. One that the arguments
    /// decide alone cannot, in a call that names its PE.
    fn may_guard_a_window(&mut self, line: &str) -> bool {
        let Some(guard) = line.strip_prefix('@').filter(|_| line.contains("bra")) else {
            return false;
        };
        let (decider, mut uses) = (registers_in(guard).next().unwrap_or_default(), Vec::new());
        !self.parameters.contains(&"pe")
            || self.operand(decider, &mut uses).is_none()
            || self.reads_state(uses[0])
    }

    fn reads_state(&self, at: usize) -> bool {
        let mut uses = self.values[&at].iter().flat_map(|value| &value.uses);
        self.lines[at].starts_with("ld.const") || uses.any(|&used| self.reads_state(used))
    }

    /// Adds the variable of line `at`, after those that it names, unless it is there.
    fn define(&mut self, at: usize, prologue: &mut String) {
        let Some(value) = self.value(at).filter(|_| self.defined.insert(at)) else { return };
        value.uses.iter().for_each(|&used| self.define(used, prologue));
        let register = written_by(&self.lines[at]).next().expect("a value has a register");
        let (c_type, _) = type_of(register).expect("a value has a type");
        *prologue += &format!("const {c_type} v{at} = {}; ", value.expression);
    }
}

/// Splits the `body` of a function that has these `parameters`, of which the first is the state.
pub(super) fn lift(body: &str, parameters: &[&str]) -> Lifted {
    let lines: Vec<_> = body.lines().map(squeezed).collect();
    let mut function = Function::new(body, &lines, parameters, false);
    let is_lifted: Vec<_> =
        (0..lines.len()).map(|at| function.value(at).map(|value| !value.is_at_hand)).collect();
    let staying = lines.iter().zip(&is_lifted).filter(|it| *it.1 != Some(true));
    let wanted: HashSet<_> = staying.flat_map(|it| registers_in(it.0)).collect();

    let mut lifted = Lifted::nothing_of("");
    for (at, (line, original)) in lines.iter().zip(body.lines()).enumerate() {
        let Some(register) = written_by(line).next().filter(|_| is_lifted[at] == Some(true)) else {
            lifted.body += &format!("{original}\n");
            continue;
        };
        if !wanted.contains(register) && function.writers[register].len() == 1 {
            continue;
        }
        function.define(at, &mut lifted.prologue);
        let (load, input) = match type_of(register).expect("a value has a type") {
            ("bool", _) => {
                (format!("setp.ne.u32 {register}, 0,"), format!("\"r\"(uint32_t(v{at}))"))
            }
            (_, 'r') => (format!("mov.b32 {register},"), format!("\"r\"(v{at})")),
            (_, 'h') => (format!("mov.b16 {register},"), format!("\"h\"(v{at})")),
            _ => (format!("mov.b64 {register},"), format!("\"l\"(v{at})")),
        };
        lifted.body += &format!("{load} {OPERAND};\n");
        lifted.inputs.push(input);
    }
    lifted
}

/// The whole `body` in C++, if it has only arithmetic and relaxed loads and stores. nvcc unrolls a
/// loop, or takes the test for a network out of it, only if no volatile assembly is in it.
pub(super) fn spell_whole(body: &str, parameters: &[&str], returns: &str) -> Option<String> {
    let lines: Vec<_> = body.lines().map(squeezed).collect();
    let mut function = Function::new(body, &lines, parameters, true);
    let mut text = String::new();
    for (at, line) in lines.iter().enumerate() {
        if line.is_empty() || line.starts_with(".reg") || line == "ret;" {
            continue;
        }
        let mut uses = Vec::new();
        let statement = match line.split_once(" [func_retval0],") {
            Some((_, result)) => {
                let result = function.operand(result.strip_suffix(';')?, &mut uses)?;
                format!("return ({returns}){result}")
            }
            None if function.value(at).is_some() => continue,
            None => function.spell_access(at, &mut uses)?,
        };
        uses.into_iter().for_each(|used| function.define(used, &mut text));
        text += &format!("{statement}; ");
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPENING: &str = "
        ld.param.b64 %rd1, [f_param_0];
        add.s64 %rd2, %rd1, 8;
        ld.const.u64 %rd3, [%rd2];
        ld.param.s32 %rd4, [f_param_1];
        mad.lo.s64 %rd5, %rd4, %rd3, -1;
    ";

    fn of(rest: &str) -> Lifted {
        lift(&format!("{OPENING}{rest}"), &["here", "pe"])
    }

    #[test]
    fn only_what_the_assembly_uses_is_an_operand() {
        let lifted = of("setp.lt.s64 %p1, %rd5, 7;\n@%p1 st.b64 [%rd3], %rd4;");
        assert_eq!(
            lifted.prologue,
            "const uint64_t v4 = int32_t((uint64_t)pe); const uint64_t v1 = uint64_t((uint64_t)here); \
             const uint64_t v2 = uint64_t(v1) + uint64_t(8u); const uint64_t v3 = state_at(here, v2); \
             const uint64_t v5 = uint64_t(v4) * uint64_t(v3) + uint64_t(18446744073709551615u); \
             const bool v6 = int64_t(v5) < int64_t(7u); "
        );
        assert_eq!(lifted.inputs, ["\"r\"(uint32_t(v6))"]);
        assert!(
            lifted.body.contains("setp.ne.u32 %p1, 0, LIFTED;") && !lifted.body.contains("mad")
        );
    }

    #[test]
    fn only_arithmetic_and_relaxed_words_are_spelled_whole() {
        let whole = |rest: &str| spell_whole(&format!("{OPENING}{rest}"), &["here", "pe"], "int ");
        let access = |text: &str| format!("{ON_GLOBAL} %rd3; {text}; }}\n");
        let store = access("st.relaxed.sys.global.u64 [%at], %rd4");
        let load = access("ld.relaxed.sys.global.u32 %r1, [%at]");
        let text = whole(&format!("{store}{load}st.param.b32 [func_retval0], %r1;\nret;")).unwrap();
        assert!(
            text.ends_with(
                "*shared_word<uint64_t>(v3) = v4; const uint32_t v7 = *shared_word<uint32_t>(v3); \
                 return (int )v7; "
            ),
            "{text}"
        );
        let ordered = store.replace("relaxed", "release");
        for other in [&ordered, "fence.sc.sys;", "@%p1 bra $L1;", "st.b64 [%rd3], %rd4;", "trap;"] {
            assert_eq!(whole(other), None, "{other}");
        }
    }

    #[test]
    fn what_can_change_stays() {
        for change in [
            "add.s64 %rd5, %rd5, 1;",
            "{ .reg .pred %w; @%w ld.global.nc.u64 %rd5, [%rd3]; }",
            "ld.v2.b64 {%rd9, %rd5}, [%rd3];",
        ] {
            let lifted = of(&format!("shl.b64 %rd6, %rd5, 3;\nst.b64 [%rd6], 0;\n{change}"));
            assert!(lifted.body.contains("shl.b64"), "{change}");
        }
    }

    #[test]
    fn what_is_pinned_stays() {
        let lifted = of("mov.b64 %rd6, %rd5; // pinned\nshl.b64 %rd7, %rd6, 3;\nst.b64 [%rd7], 0;");
        assert!(lifted.body.contains("shl.b64") && lifted.inputs == ["\"l\"(v5)"]);
    }

    #[test]
    fn a_window_is_not_looked_up_ahead_of_a_check() {
        let prologue = |before: &str, decider: &str| {
            let lifted = of(&format!(
                "{before}\ncvt.u32.u64 %r1, {decider};\n{LOOK_UP} setp.ne.u32 %wanted, %r1, 0; \
                 mov.b64 %rd6, %rd5; @%wanted ld.global.nc.u64 %rd6, [%rd3]; }}\nst.b64 [%rd6], 0;"
            ));
            lifted.prologue
        };
        let branch = "@%p1 bra $L1;";
        assert!(
            prologue(branch, "%rd4").contains("v7 ? *reinterpret_cast<const uint64_t *>(v3) : v5;")
        );
        assert!(prologue("", "%rd5").contains("read_constant_if(v7, v3, v5)"));
        assert!(!prologue(branch, "%rd5").contains("read_constant_if"));
        let decided_by = |register: &str| format!("setp.eq.b64 %p1, {register}, 0;\n{branch}");
        assert!(prologue(&decided_by("%rd4"), "%rd5").contains("read_constant_if"));
        assert!(!prologue(&decided_by("%rd3"), "%rd5").contains("read_constant_if"));
    }

    #[test]
    fn arithmetic_stays_if_any_path_to_it_has_a_loop() {
        let paths = |end: &str| {
            let lines =
                format!("@%p9 bra $L1;\n.pragma \"nounroll\";\n{end}\n$L1:\nnot.b64 %rd6, %rd5;");
            of(&format!("{lines}\nst.b64 [%rd6], 0;")).body.contains("not.b64")
        };
        assert_eq!(["ret;", "", "bra.uni $L1;"].map(paths), [false, true, true]);
    }
}
