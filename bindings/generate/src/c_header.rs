//! `shmem.h`, `shmemx.h` and `pshmem.h`: prototypes, C11 generics and C++ overloads.

use std::collections::{BTreeMap, HashSet};

use crate::constant;
use crate::routine::{Context, Routine, Table};

fn prototypes(table: &Table, prefix: &str) -> String {
    let declare = |routine: &Routine| {
        let noreturn =
            if routine.name == "shmem_global_exit" { " __attribute__((__noreturn__))" } else { "" };
        format!(
            "OXSHMEM_API {}{noreturn};\n",
            routine.prototype(&format!("{prefix}{}", routine.name))
        )
    };
    table.0.iter().map(declare).collect()
}

/// The routines under each generic name, less those whose type is another's under a `typedef`.
fn generics(table: &Table) -> BTreeMap<&str, Vec<&Routine>> {
    let mut seen = HashSet::new();
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for routine in &table.0 {
        if let (Some(generic), Some(element)) = (&routine.generic, routine.element)
            && seen.insert((generic, element.underlying, routine.context == Context::Given))
        {
            families.entry(generic.as_str()).or_default().push(routine);
        }
    }
    families
}

/// Before OpenSHMEM 1.4 these took `volatile` words, and programs still pass them.
fn once_took_volatile(routine: &Routine) -> bool {
    routine.parameters.first().is_some_and(|first| ["ivar", "lock"].contains(&first.name.as_str()))
}

/// The position of the first parameter that points to elements, and its type.
fn selector(routine: &Routine) -> (usize, String) {
    let position = routine.parameters.iter().position(|parameter| parameter.c.contains("TYPE *"));
    let position = position.expect("a generic routine has a typed pointer");
    (position, routine.spell(&routine.parameters[position].c))
}

fn associations(routines: &[&Routine]) -> String {
    let mut text = String::new();
    for routine in routines {
        let (_, pointer) = selector(routine);
        let unqualified = pointer.strip_prefix("const ").map(str::to_owned);
        let volatile = once_took_volatile(routine).then(|| format!("volatile {pointer}"));
        for pointer in [Some(pointer), unqualified, volatile].into_iter().flatten() {
            text += &format!(", \\\n    {pointer}: {}", routine.name);
        }
    }
    text
}

fn c11_generic(name: &str, routines: &[&Routine]) -> String {
    let (given, default): (Vec<_>, Vec<_>) =
        routines.iter().copied().partition(|routine| routine.context == Context::Given);
    // The inner selection must compile even where the outer one does not choose it.
    let with_context = match given.is_empty() {
        true => String::new(),
        false => format!(
            ", \\\n  shmem_ctx_t: _Generic(OXSHMEM_ARGUMENT_1(__VA_ARGS__, 0){}, \\\n    default: oxshmem_unsupported_type)",
            associations(&given)
        ),
    };
    let (position, _) = selector(default[0]);
    format!(
        "#define {name}(...) _Generic(OXSHMEM_ARGUMENT_{position}(__VA_ARGS__, 0){with_context}{})(__VA_ARGS__)\n",
        associations(&default)
    )
}

/// An inline function called `name` that forwards to `routine`, and takes `respell`'s types.
fn overload(
    name: &str,
    routine: &Routine,
    cast: &str,
    respell: impl Fn(usize, &str) -> String,
) -> String {
    let mut outer = routine.clone();
    let mut arguments = Vec::new();
    for (position, parameter) in outer.parameters.iter_mut().enumerate() {
        let inner = routine.spell(&parameter.c);
        parameter.c = respell(position, &inner);
        let name = &parameter.name;
        arguments.push(if parameter.c == inner {
            name.clone()
        } else {
            format!("{cast}<{inner}>({name})")
        });
    }
    format!(
        "inline {} {{ return {}({}); }}\n",
        outer.prototype(name),
        routine.name,
        arguments.join(", ")
    )
}

/// Overloads of `name` for what C++ programs pass besides the declared types.
fn conversions(name: &str, routine: &Routine) -> String {
    if once_took_volatile(routine) {
        overload(name, routine, "const_cast", |position, c| match position {
            0 => format!("volatile {c}"),
            _ => c.into(),
        })
    } else if routine.element.is_some_and(|element| element.name.starts_with("complex")) {
        overload(name, routine, "reinterpret_cast", |_, c| {
            c.replace("oxshmem_complexf_t", "std::complex<float>")
                .replace("oxshmem_complexd_t", "std::complex<double>")
        })
    } else {
        String::new()
    }
}

fn cxx_overloads(table: &Table) -> String {
    let mut text: String =
        table.0.iter().map(|routine| conversions(&routine.name, routine)).collect();
    for (name, routines) in generics(table) {
        // A few generic names are also functions on `long`.
        let function = table.0.iter().find(|routine| routine.name == name);
        for routine in routines {
            if function.is_none_or(|function| function.element != routine.element) {
                text += &overload(name, routine, "", |_, c| c.into());
                text += &conversions(name, routine);
            }
        }
    }
    text
}

fn fill_in(template: &str, table: &Table, prototypes: &str) -> String {
    let c11: String =
        generics(table).iter().map(|(name, routines)| c11_generic(name, routines)).collect();
    template
        .replace("@PROTOTYPES@\n", prototypes)
        .replace("@OVERLOADS@\n", &cxx_overloads(table))
        .replace("@GENERICS@\n", &c11)
}

/// The text of `shmem.h`.
pub fn shmem(table: &Table) -> String {
    fill_in(include_str!("../templates/shmem.h"), table, &prototypes(table, ""))
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@CONSTANTS@\n", &constant::c())
}

/// The text of `shmemx.h`, which has the profiling names of its routines too.
pub fn shmemx(table: &Table) -> String {
    let both = prototypes(table, "") + &prototypes(table, "p");
    fill_in(include_str!("../templates/shmemx.h"), table, &both)
}

/// The text of `pshmem.h`.
pub fn pshmem(table: &Table) -> String {
    include_str!("../templates/pshmem.h").replace("@PROTOTYPES@\n", &prototypes(table, "p"))
}
