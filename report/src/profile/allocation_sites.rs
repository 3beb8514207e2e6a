//! Finds the allocator's caller in each stack, which is where an allocation is charged.

use precord_format::StackId;

use super::Profile;

/// How the names begin of the functions that only pass an allocation on to malloc.
const ALLOCATOR_PREFIXES: [&str; 16] = [
    "operator new",
    "reallocarray",
    "__libc_reallocarray",
    "std::allocator<",
    "std::allocator_traits<",
    "std::__new_allocator<",
    "__gnu_cxx::new_allocator<",
    "alloc::alloc::",
    "core::alloc::",
    "std::alloc::",
    "std::sys::alloc::",
    "__rustc::__rdl_",
    "__rustc::__rust_",
    "__rdl_",
    "__rust_alloc",
    "__rust_realloc",
];

fn is_allocator(name: &str) -> bool {
    // A Rust method's name can begin with its type in angle brackets.
    let name = name.trim_start_matches('<');
    ALLOCATOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Profile {
    /// An allocation's stack without the shim and the allocator.
    pub fn allocation_site(&self, stack: StackId) -> StackId {
        self.allocation_sites.get(stack.0 as usize).copied().unwrap_or(stack)
    }

    pub(super) fn find_allocation_sites(&mut self) {
        if !self.has_heap() {
            return;
        }
        let is_shim: Vec<_> = self.binaries.iter().map(|binary| binary.module.is_heap_shim()).collect();
        let is_allocator: Vec<_> =
            self.functions.iter().map(|function| is_allocator(&self[function.name])).collect();
        let mut sites: Vec<_> = (0..StackId::FIRST_NODE.0).map(StackId).collect();
        // One of the shim's functions may call the real allocator, which then calls another of them.
        let mut is_inside_shim = vec![false; sites.len()];
        // The loop also reaches the nodes that `shortened` adds on the way.
        while let Some(&node) = self.nodes.get(sites.len()) {
            let address = &self[node.address];
            let is_inside = is_inside_shim[node.parent.0 as usize] || is_shim[address.binary.0 as usize];
            let last_kept = address.locations().rposition(|at| !is_allocator[self[at].function.0 as usize]);
            sites.push(match last_kept.filter(|_| !is_inside) {
                None => sites[node.parent.0 as usize],
                Some(last) if last + 1 == address.locations().len() => StackId(sites.len() as u32),
                Some(last) => self.shortened(node, last as u32 + 1),
            });
            is_inside_shim.push(is_inside);
        }
        self.allocation_sites = sites;
    }
}
