//! The expansion of a row of rocSHMEM's names into C++ functions.
//!
//! | In a row | Stands for |
//! |---|---|
//! | `{T}`, `TYPE` | the element's name and type |
//! | `{W}`, `{K}`, `NUMBER` | its unsigned word, its Rust type and its kind of number |
//! | `{OP}`, `OPERATOR` | an operator's name and constant |
//! | `[ctx_]`, `CTX` | a second function that takes a context first, and the context |
//! | `[_nbi]`, `NBI` | a second function that does not block, and whether it is that one |
//! | `{S}` | the callers' suffix |
//! | `@name(` | the start of a call of an entry point |

use std::collections::HashSet;
use std::ffi::c_char;

use super::{Callers, rows, split_declaration};
use crate::element::Element;

/// One function of the header.
pub(super) struct Function {
    pub(super) callers: Callers,
    returns: String,
    name: String,
    parameters: String,
    body: String,
    /// The type of the vendor's that it takes or returns by value, which may be defined only later.
    late_type: Option<&'static str>,
}

fn describe(text: &str, element: &Element) -> String {
    let rust = match element.rust {
        "c_char" if c_char::MIN == 0 => "u8",
        "c_char" => "i8",
        rust => rust,
    };
    let number = match &rust[..1] {
        "u" => "UNSIGNED",
        "i" => "SIGNED",
        "f" => "FLOAT",
        _ => "BFLOAT",
    };
    text.replace("{T}", element.name)
        .replace("{W}", &format!("u{}", 8 * element.bytes))
        .replace("{K}", rust)
        .replace("NUMBER", &format!("detail::{number}_NUMBER"))
}

/// `line` once for each choice of `marker`, with `word` replaced to suit.
fn either(line: &str, marker: &str, word: &str, without: &str, with: &str) -> Vec<String> {
    let mut forms = vec![line.replace(marker, "").replace(word, without)];
    if line.contains(marker) {
        forms.push(line.replace(marker, marker.trim_matches(['[', ']'])).replace(word, with));
    }
    forms
}

/// Spells each `@name(` of `body` as the call of an entry point.
fn spell_calls(body: &str) -> String {
    let mut parts = body.split('@');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |spelled, call| {
        let (name, rest) = call.split_once('(').expect("a call has arguments");
        let comma = if rest.starts_with(')') { "" } else { ", " };
        format!("{spelled}detail::oxshmem_{name}(OXSHMEM_HERE{comma}{rest}")
    })
}

/// The functions of each row of `table`, for `element` if they are typed.
pub(super) fn expand(table: &str, element: Option<&Element>) -> Vec<Function> {
    let table = element.map_or(table.into(), |element| describe(table, element));
    let forms = table.lines().flat_map(|line| either(line, "[_nbi]", "NBI", "0", "1"));
    let forms = forms.flat_map(|line| {
        let given = "ctx.ctx_opaque, ctx.team_opaque";
        let usual = if line.contains("rocshmem_ctx_t ctx") { given } else { "OXSHMEM_DEFAULT_CTX" };
        let mut forms = either(&line, "[ctx_]", "CTX", usual, given);
        if let Some(form) = forms.get_mut(1) {
            *form = form.replacen('(', "(rocshmem_ctx_t ctx, ", 1).replacen(", )", ")", 1);
        }
        forms
    });
    let mut functions = Vec::new();
    for row in rows(&forms.collect::<Vec<_>>().join("\n")) {
        let by_value = row.returns == "TYPE " || row.parameters.contains("TYPE val");
        let late_type = element.filter(|element| by_value && element.rust.ends_with("f16"));
        let late_type = late_type.map(|element| element.c);
        let c =
            if late_type.is_some() { "detail::same_t<T>" } else { element.map_or("", |it| it.c) };
        functions.extend(Callers::parse(row.letters).map(|callers| {
            let spell = |text: &str| {
                text.replace("sizeof(TYPE)", &element.map_or(0, |it| it.bytes).to_string())
                    .replace("TYPE", c)
                    .replace("{S}", callers.suffix())
            };
            Function {
                callers,
                returns: spell(row.returns),
                name: format!("rocshmem_{}", spell(row.name)),
                parameters: spell(row.parameters),
                body: spell_calls(&spell(row.body)),
                late_type,
            }
        }));
    }
    functions
}

impl Function {
    /// Its prototype and body. A parameter that the body ignores gets no warning.
    fn text(&self) -> String {
        let Self { returns, name, parameters, body, .. } = self;
        let words: HashSet<_> = body.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let declared = parameters.split(", ").filter(|text| !text.is_empty());
        let names = declared.map(|text| split_declaration(text.trim_end_matches(" = nullptr")).1);
        let ignored: String =
            names.filter(|name| !words.contains(name)).map(|it| format!("(void){it}; ")).collect();
        let verb = if returns == "void " { "" } else { "return " };
        format!("{returns}{name}({parameters}) {{ {ignored}{verb}{body}; }}\n")
    }

    /// Its definition in the header.
    pub(super) fn definition(&self) -> String {
        let template = match self.late_type {
            Some(c) => format!("template <class T = {c}> "),
            // As a template it loses the tie over a literal 0 to the overload that takes a scalar.
            None if self.parameters.contains("*vals") => "template <class = void> ".into(),
            None => String::new(),
        };
        format!("{template}{}OXSHMEM_INLINE {}", self.callers.space(), self.text())
    }
}

/// The functions that the bitcode has C names for: those of kernels on the default context, and the
/// `j` rows. Of several with one name, the first counts.
pub(super) fn c_definitions(functions: &[Function]) -> String {
    let mut seen = HashSet::new();
    let has_c_name = |function: &&Function| {
        function.callers == Callers::Jit
            || function.callers != Callers::Host
                && function.late_type.is_none()
                && !function.parameters.contains("rocshmem_ctx_t")
    };
    let named = functions.iter().filter(has_c_name).filter(|function| seen.insert(&function.name));
    named.map(|function| format!("OXSHMEM_C_NAME {}", function.text())).collect()
}
