//! Tells an interpreter's own functions from the C code that the interpreted program calls.

use std::sync::LazyLock;

use precord_format::{Module, ModuleKind, StackId};
use regex::Regex;

use super::{FunctionId, Profile};

/// The names of Python's C functions, as far as they can be told from those of a program that embeds it.
const PYTHON_NAMES: &str = r"^_*Py|^pymain_|^(take|drop)_gil$|^(cfunction|method|slot|builtin|gen)_|^run_(mod|eval_code_obj)$|^(do_)?call_(function|core)$";
/// CPython's source files, apart from its built-in modules.
const PYTHON_SOURCES: &str = r"(^|/)(Python|Objects|Parser|Include|Programs)/|(^|/)Modules/main\.c$";
/// A built-in module, such as `re`'s engine, is a library that happens to be linked in. Builds differ in which are.
const MODULE_SOURCES: &str = r"(^|/)Modules/";
/// Collecting garbage takes time that the function which triggered it does not explain.
const COLLECTOR: &str = r"^gc_collect_main$|^_PyGC_Collect$";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A function of the interpreted program.
    Interpreted,
    /// Only runs interpreted code, so it is folded into that code.
    Machinery,
    /// A C function of the interpreter's standard library.
    BuiltIn,
    Other,
}

fn matches(patterns: &'static LazyLock<Option<Regex>>, text: &str) -> bool {
    patterns.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

static IS_PYTHON_NAME: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PYTHON_NAMES).ok());
static IS_PYTHON_SOURCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PYTHON_SOURCES).ok());
static IS_MODULE_SOURCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(MODULE_SOURCES).ok());
static IS_COLLECTOR: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(COLLECTOR).ok());

/// For a source file of Python's standard library or of an installed package, its path from there: `json/decoder.py`.
pub(super) fn name_in_library(module: &Module) -> Option<String> {
    static LIBRARY: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^.*/(site-packages|dist-packages|lib(64)?/python3[.0-9t]*)/").ok());
    let path = (module.kind == ModuleKind::Interpreted).then(|| String::from_utf8_lossy(&module.path))?;
    Some(path[LIBRARY.as_ref()?.find(&path)?.end()..].into())
}

impl Profile {
    pub fn has_interpreted_frames(&self) -> bool {
        !self.roles.is_empty()
    }

    pub fn role_of(&self, function: FunctionId) -> Role {
        self.roles.get(function.0 as usize).copied().unwrap_or(Role::Other)
    }

    pub(super) fn assign_roles(&mut self) {
        if !self.binaries.iter().any(|binary| binary.module.kind == ModuleKind::Interpreted) {
            return;
        }
        // The frame that follows a run of interpreted frames is their evaluator's.
        let mut has_evaluator = vec![false; self.binaries.len()];
        for node in &self.nodes[StackId::FIRST_NODE.0 as usize..] {
            if self
                .node(node.parent)
                .is_some_and(|caller| self.module_at(caller.address).kind == ModuleKind::Interpreted)
            {
                has_evaluator[self[node.address].binary.0 as usize] = true;
            }
        }
        let mut files = vec![None; self.functions.len()];
        for location in self.locations.iter().filter(|location| location.line > 0) {
            let file = &mut files[location.function.0 as usize];
            *file = file.or(location.file);
        }
        let role = |(function, file): (&super::Function, Option<super::TextId>)| {
            let (module, name) = (&self[function.binary].module, &*self[function.name]);
            let file = file.map_or("", |file| &*self[file]);
            let is_interpreter = module.is_named_like_python();
            let embeds_interpreter =
                module.kind == ModuleKind::File && has_evaluator[function.binary.0 as usize];
            if module.kind == ModuleKind::Interpreted {
                Role::Interpreted
            } else if !is_interpreter && !embeds_interpreter {
                let is_standard_module = String::from_utf8_lossy(&module.path).contains("/lib-dynload/");
                if is_standard_module { Role::BuiltIn } else { Role::Other }
            } else if matches(&IS_COLLECTOR, name) {
                Role::BuiltIn
            } else if matches(&IS_PYTHON_SOURCE, file) || matches(&IS_PYTHON_NAME, name) {
                Role::Machinery
            } else if matches(&IS_MODULE_SOURCE, file) {
                Role::BuiltIn
            } else if is_interpreter {
                Role::Machinery
            } else {
                Role::Other
            }
        };
        self.roles = self.functions.iter().zip(files).map(role).collect();
    }
}
