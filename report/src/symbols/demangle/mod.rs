//! Demangles symbol names. Crates do that for C++ and Rust, and `d` and `ocaml` for those languages.
//! `cpp` limits the time that a C++ name can take.

mod cpp;
mod d;
mod ocaml;

use std::fmt;

use cpp_demangle::DemangleOptions;
use precord_format::limits::NAME_BYTES;

/// What compilers append to the names of a function's pieces and specialized copies. All count as the function itself.
const CLONE_SUFFIXES: [&str; 9] =
    ["cold", "part", "isra", "constprop", "lto_priv", "llvm", "localalias", "specialized", "__uniq"];

pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// The name that a person would write. C++ keeps its parameters, which tell overloads apart.
pub fn demangle(name: &[u8]) -> String {
    // A copy, because a mapped file can change after its bytes have been checked as UTF-8.
    let name = name.to_vec();
    let name = String::from_utf8_lossy(&name);
    // Drop the symbol's version, as in `memcpy@@GLIBC_2.14`.
    let name = without_clone_suffixes(name.split_once('@').map_or(&name[..], |(name, _)| name));
    if let Some(plain) = d::demangle(name).or_else(|| ocaml::demangle(name)) {
        return truncate_for_recording(&plain);
    }
    let mut out = Bounded(String::new());
    // Rust first: its older names are valid C++ names too, with a hash as their last part.
    let written = match rustc_demangle::try_demangle(name) {
        Ok(rust) => fmt::write(&mut out, format_args!("{rust:#}")).is_ok(),
        // cpp_demangle would take a C function called `f` for the type `float`.
        Err(_) => name.starts_with("_Z") && write_cpp(name, &mut out).is_some(),
    };
    if written || out.0.len() >= NAME_BYTES / 2 { out.0 } else { truncate_for_recording(name) }
}

fn write_cpp(name: &str, out: &mut Bounded) -> Option<()> {
    let (symbol, unparsed) = cpp::parse(name)?;
    symbol
        .structured_demangle(out, &DemangleOptions::new().no_return_type().recursion_limit(cpp::MAX_NESTING))
        .ok()?;
    // cpp_demangle leaves a comma before an empty parameter pack.
    out.0 = out.0.replace(", >", ">");
    // cpp_demangle cannot read some of the expressions that gcc puts in return types. The function's name precedes the
    // unparsed part, so it is still shown, with `(…)` for the parameters.
    fmt::Write::write_str(out, if unparsed.is_empty() { "" } else { "(…)" }).ok()
}

fn without_clone_suffixes(name: &str) -> &str {
    let is_suffix = |rest: &str| {
        let mut parts = rest.split('.');
        parts.next().is_some_and(|first| CLONE_SUFFIXES.contains(&first))
            && parts.all(|part| {
                CLONE_SUFFIXES.contains(&part) || part.bytes().all(|byte| byte.is_ascii_hexdigit())
            })
    };
    // Go's names have dots of their own: `main.part` is a function.
    let is_go = |at: usize| {
        !is_mangled(name.as_bytes())
            && !name[at..].contains(char::is_numeric)
            && &name[at..] != ".cold"
            && &name[at..] != ".localalias"
    };
    name.match_indices('.')
        .find(|(at, _)| *at > 0 && is_suffix(&name[at + 1..]) && !is_go(*at))
        .map_or(name, |(at, _)| &name[..at])
}

/// Truncates `text` to the length that a recording can hold.
pub fn truncate_for_recording(text: &str) -> String {
    let mut out = Bounded(String::new());
    let _ = fmt::Write::write_str(&mut out, text);
    out.0
}

/// A string writer that fails once it has `NAME_BYTES`. A short mangled name can expand to gigabytes.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = (NAME_BYTES - '…'.len_utf8()).checked_sub(self.0.len()).ok_or(fmt::Error)?;
        self.0.push_str(&text[..text.floor_char_boundary(room)]);
        if text.len() > room {
            self.0.push('…');
            return Err(fmt::Error);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_their_authors_wrote_them() {
        for (mangled, plain) in [
            ("_ZN3foo3barEi", "foo::bar(int)"),
            ("_ZN3foo3barEi.constprop.0.isra.0.cold", "foo::bar(int)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("parse.part.0", "parse"),
            ("parse.cold", "parse"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("f", "f"),
            (
                "_Z10multiple_pILj1EljEN10if_nonpolyIT1_bXsr15poly_int_traitsIS1_E7is_polyEE4typeERK12poly_int_podIXT_ET0_ES1_",
                "multiple_p<(unsigned int)1, long, unsigned int>(…)",
            ),
            ("main.part", "main.part"),
            ("main.main.func1", "main.main.func1"),
            ("_Zbroken", "_Zbroken"),
            ("_Dmain", "D main"),
            ("_D3app__T4GridTlZQi5churnMFNaNbNiNflZv", "app.Grid!(long).Grid.churn(long)"),
            (
                "_D3app4Shop6__ctorMxFKAyaHiPdZv.part.0",
                "app.Shop.this(ref immutable(char)[], double*[int]) const",
            ),
            (
                "_D3app__T3mapVAyaa2_6869Vbi1Vmi8ZQyFDFiZvZv",
                "app.map!(\"hi\", true, 8uL).map(void(int) delegate)",
            ),
            ("_DThn16_3app4Shop4sellMFCQr4CartZv", "app.Shop.sell(app.Cart)"),
            ("_DYNAMIC", "_DYNAMIC"),
            ("camlStdlib__List__rev_append_122", "Stdlib.List.rev_append"),
            ("camlStdlib__List.rev_append_122", "Stdlib.List.rev_append"),
            ("camlDune__exe__Main__read__all_7", "Dune.exe.Main.read__all"),
            ("camlNames__$2b$21_81", "Names.+!"),
            ("camlNames__fun_163", "Names.fun_163"),
            ("caml_alloc_small", "caml_alloc_small"),
        ] {
            assert_eq!(demangle(mangled.as_bytes()), plain);
        }
    }

    #[test]
    fn a_huge_name_is_cut_at_the_limit() {
        let name = demangle("é".repeat(NAME_BYTES).as_bytes());
        assert!(name.len() <= NAME_BYTES && name.ends_with("é…"));
    }
}
