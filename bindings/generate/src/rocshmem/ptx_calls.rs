//! The functions that the inline assembly of entry points calls.
//!
//! Each becomes a C++ function with the same parameters in PTX, whose body is the original one. Its
//! callers pass its address as an operand, so nvcc emits it only for a program that uses it.

use std::collections::BTreeSet;

use super::ptx::{add_inputs, statement, without_outsiders};

/// The name of what each call in `body` calls.
pub(super) fn callees(body: &str) -> BTreeSet<&str> {
    let calls = body.lines().filter_map(|line| line.trim_start().strip_prefix("call"));
    let operands = calls.filter_map(|call| call.split_once(' '));
    let targets = operands.map(|(_, operands)| operands.trim_start_matches("(retval0), "));
    targets.filter_map(|target| target.split([',', ';']).next()).collect()
}

/// The C++ type that PTX passes as `declaration`, which starts with `.param`.
fn type_of(declaration: &str) -> Option<String> {
    Some(match declaration.split_whitespace().collect::<Vec<_>>()[..] {
        [".param", ".b32", _] => "uint32_t".into(),
        [".param", ".b64", _] => "uint64_t".into(),
        [".param", ".align", align, ".b8", name] => {
            format!("ptx_bytes<{align}, {}>", name.split(['[', ']']).nth(1)?)
        }
        _ => return None,
    })
}

/// The C++ result type, the parameters' types and the body of the function `name`.
fn find<'a>(ptx: &'a str, name: &str) -> Option<(String, Vec<String>, &'a str)> {
    let (before, rest) = ptx.split_once(&format!(" {name}(\n"))?;
    let head = before.rsplit('\n').next()?.strip_prefix(".func")?.trim();
    let returns =
        if head.is_empty() { "void".into() } else { type_of(head.trim_matches(['(', ')']))? };
    let (parameters, rest) = rest.split_once("\n)\n{\n")?;
    let parameters = parameters.lines().map(|line| type_of(line.trim_end_matches(',')));
    Some((returns, parameters.collect::<Option<_>>()?, rest.split_once("\n}\n")?.0))
}

/// The definitions of called functions, each before its callers'.
#[derive(Default)]
pub(super) struct Functions {
    /// Their names in the PTX.
    names: Vec<String>,
    pub(super) text: String,
}

impl Functions {
    /// Defines what `body` calls. Returns `body` with the new names of those functions, and the names.
    pub(super) fn add_for(
        &mut self,
        ptx: &str,
        body: &str,
    ) -> Result<(String, Vec<String>), String> {
        let (mut renamed, mut names) = (body.to_owned(), Vec::new());
        for callee in callees(body) {
            let index = match self.names.iter().position(|name| name == callee) {
                Some(index) => index,
                None => self.define(ptx, callee)?,
            };
            names.push(format!("oxshmem_part_{index}"));
            for end in [',', ';'] {
                renamed = renamed
                    .replace(&format!(" {callee}{end}"), &format!(" oxshmem_part_{index}{end}"));
            }
        }
        Ok((renamed, names))
    }

    fn define(&mut self, ptx: &str, callee: &str) -> Result<usize, String> {
        let (returns, parameters, body) =
            find(ptx, callee).ok_or_else(|| format!("{callee} cannot be a C++ function"))?;
        let (body, called) = self.add_for(ptx, body)?;
        let (index, parameters) = (self.names.len(), parameters.join(", "));
        self.names.push(callee.into());
        let name = format!("oxshmem_part_{index}");
        let body = body.replace(&format!("{callee}_param_"), &format!("{name}_param_"));
        let code = body.lines().map(|line| without_outsiders(statement(line, 0), line, callee));
        let (code, mut inputs) = (code.collect::<Result<String, _>>()?, Vec::new());
        let code = add_inputs(code, &body, &called, ptx, 0, &mut inputs)?;
        // The assembly returns by itself. nvcc reads `%%` only in a statement that has operands.
        self.text += &format!(
            "OXSHMEM_PART {returns} {name}({parameters}) {{ asm volatile(\"{{{code}}}\" : : {} : \"memory\"); return {returns}(); }}\n",
            [inputs, vec!["\"n\"(0)".into()]].concat().join(", ")
        );
        Ok(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "\n.func  (.param .align 16 .b8 func_retval0[16]) _Rinner(\n\
        \t.param .b64 _Rinner_param_0,\n\t.param .b32 _Rinner_param_1\n)\n{\n\
        \tld.param.b64 \t%rd1, [_Rinner_param_0];\n\tret;\n}\n\
        .func _Router(\n\t.param .b64 _Router_param_0\n)\n{\n\
        \tcall.uni (retval0), _Rinner, (param0, param1);\n\tret;\n}\n";

    #[test]
    fn a_function_is_defined_once_and_before_its_callers() {
        let (mut functions, body) = (Functions::default(), "\tcall.uni _Router, (param0);");
        for _ in 0..2 {
            let (renamed, names) = functions.add_for(PTX, body).unwrap();
            assert_eq!(renamed, "\tcall.uni oxshmem_part_1, (param0);");
            assert_eq!(names, ["oxshmem_part_1"]);
        }
        let [inner, outer] = functions.text.lines().collect::<Vec<_>>()[..] else { panic!() };
        assert!(inner.contains("ptx_bytes<16, 16> oxshmem_part_0(uint64_t, uint32_t)"), "{inner}");
        assert!(inner.contains("%%D1,[oxshmem_part_0_param_0];ret;"), "{inner}");
        assert!(outer.contains("\"l\"(oxshmem_part_0)"), "{outer}");
    }

    #[test]
    fn a_function_that_the_ptx_lacks_is_refused() {
        let error = Functions::default().add_for(PTX, "call.uni memcpy, (param0);").unwrap_err();
        assert!(error.contains("memcpy"), "{error}");
    }
}
