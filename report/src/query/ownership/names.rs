//! Judges a function by its name, where no source file is known.

use crate::v8;

/// The path of the script, for a function that V8 or Python's perf trampolines have named, as in `py::run:/app/job.py`.
pub fn script_of(name: &str) -> Option<&str> {
    let of_python = || Some(name.strip_prefix("py::")?.split_once(':')?.1);
    v8::parts(name).map(|(_, script)| script).or_else(of_python).filter(|script| !script.is_empty())
}

/// Whether the name belongs to the C or C++ library, or to code that the compiler or the linker adds.
pub fn is_of_native_library(name: &str) -> bool {
    // Names that start with an underscore are reserved for the implementation.
    const PREFIXES: &str = "_ std:: boost:: absl:: pthread_";
    const FUNCTIONS: &str = "malloc calloc realloc free cfree memcpy memmove memset memcmp strlen strcmp qsort qsort_r \
        printf fprintf snprintf read write clone clone3 start_thread";
    PREFIXES.split(' ').any(|start| name.starts_with(start))
        || FUNCTIONS.split(' ').any(|function| name == function)
        || name.starts_with("operator new")
        || name.starts_with("operator delete")
        || name.ends_with("@plt")
}

/// The package of a Java method that is named like `long shop.Cart.total(int)`, or its class if it is in no package.
/// `None` for the JDK and well-known libraries, and for the stubs of a virtual machine.
pub fn own_java_package(name: &str) -> Option<&str> {
    const LIBRARIES: &str = "java. javax. jakarta. jdk. sun. com.sun. kotlin. kotlinx. scala. clojure. groovy. akka. \
        org.apache. org.springframework. org.eclipse. org.hibernate. org.junit. org.openjdk. org.slf4j. ch.qos. \
        com.google. com.fasterxml. io.netty. io.grpc. io.vertx. reactor. System. Microsoft.";
    let method = name.split_once('(')?.0.rsplit(' ').next()?;
    let (class, _) = method.rsplit_once('.')?;
    // The JVM makes a class like `App$$Lambda$1` for each lambda. It only passes the call on.
    let is_library = class.contains("$$Lambda") || LIBRARIES.split(' ').any(|start| class.starts_with(start));
    (!is_library).then(|| class.rsplit_once('.').map_or(class, |(package, _)| package))
}

/// The user's crates in a Rust binary that has no debug information. Symbols don't say which crates came from a
/// registry. So these crates count as the user's: the crate with `main`, the crate that the binary is named after, and
/// any crate whose name extends one of those two, such as `shop_core` beside `shop` or `shop_cli`.
pub struct RustCrates {
    /// The name of each of the user's crates is one of these, or starts with one of these and an underscore.
    roots: Vec<String>,
}

impl RustCrates {
    /// `None` if the binary is not written in Rust.
    pub fn of<'a>(binary: &str, functions: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        const RUST_STD_PREFIXES: [&str; 5] =
            ["std::rt::", "std::sys::", "core::ops::", "core::fmt::", "alloc::raw_vec::"];
        let is_of_rust = |name: &str| {
            RUST_STD_PREFIXES.iter().any(|start| name.trim_start_matches('<').starts_with(start))
        };
        if !functions.clone().any(is_of_rust) {
            return None;
        }
        let with_main = functions.filter_map(|name| name.strip_suffix("::main")).map(String::from);
        let crates = with_main.chain([crate_named_like(binary)]);
        Some(Self { roots: crates.map(|name| name.trim_end_matches("_cli").into()).collect() })
    }

    /// The user's crate that defines the function. For `<Type as Trait>::method`, either of the two may be the user's.
    pub fn owner_of<'a>(&self, function: &'a str) -> Option<&'a str> {
        let of_trait =
            function.strip_prefix('<').and_then(|rest| rest.rsplit_once(" as ")).map(|(_, name)| name);
        let of_type = function.trim_start_matches(['<', '&']).trim_start_matches("mut ");
        let paths = [Some(of_type), of_trait].into_iter().flatten();
        paths.filter_map(|path| Some(path.split_once("::")?.0)).find(|name| self.is_users_crate(name))
    }

    fn is_users_crate(&self, name: &str) -> bool {
        let mut endings = self.roots.iter().filter_map(|root| name.strip_prefix(root.as_str()));
        endings.any(|ending| ending.is_empty() || ending.starts_with('_'))
    }
}

/// `my_app` from `my-app`, from `libmy_app.so`, and from a test's `my_app-0123456789abcdef`.
fn crate_named_like(binary: &str) -> String {
    const HASH_DIGITS: usize = 16;
    let file = binary.rsplit('/').next().unwrap_or(binary);
    let name = match file.split_once('.') {
        Some((library, _)) => library.strip_prefix("lib").unwrap_or(library),
        None => file,
    };
    let without_hash = name.rsplit_once('-').filter(|(_, hash)| hash.len() == HASH_DIGITS);
    without_hash.map_or(name, |(name, _)| name).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_crates_are_found_from_main_and_the_binarys_name() {
        let functions = ["std::rt::lang_start", "tool::main", "tokio::runtime::main"];
        let crates = RustCrates::of("shop-cli-0123456789abcdef", functions.into_iter()).unwrap();
        for (function, owner) in [
            ("tool::parse", Some("tool")),
            ("shop_core::Cart::total", Some("shop_core")),
            ("<&shop::Cart as core::fmt::Debug>::fmt", Some("shop")),
            ("<alloc::vec::Vec<T> as shop::Priced>::price", Some("shop")),
            ("core::ptr::drop_in_place<shop::Cart>", None),
            ("tokio::runtime::main", None),
            ("shopping::list", None),
            ("main", None),
        ] {
            assert_eq!(crates.owner_of(function), owner, "{function}");
        }
        assert!(RustCrates::of("app", ["main", "std::sort<int*>(int*, int*)"].into_iter()).is_none());
    }

    #[test]
    fn generated_code_is_judged_by_its_package_or_script() {
        assert_eq!(own_java_package("long shop.cart.Cart.total(java.util.List)"), Some("shop.cart"));
        assert_eq!(own_java_package("long Hot.crunch(int)"), Some("Hot"));
        for name in ["int java.lang.String.hashCode()", "StubRoutines (1)", "Interpreter", "Builtin:JSEntry"]
        {
            assert_eq!(own_java_package(name), None, "{name}");
        }
        assert_eq!(script_of("JS:*run /app/a.js:2:16"), Some("/app/a.js"));
        assert_eq!(script_of("py::Job.run:/app/job.py"), Some("/app/job.py"));
    }
}
