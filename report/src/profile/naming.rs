//! Gives every address its function names: from the recording, from this machine's files, or else `binary+0xOFFSET`.

use std::path::Path;

use foldhash::HashMap;
use precord_format::{AddressName, Decoder, Error, ModuleKind, Names, StackId};

use super::interpreters::name_in_library;
use super::tables::check_memory;
use super::{Address, AddressId, BinaryId, Function, FunctionId, Location, Node, Profile, TextId};

/// A JIT compiler reuses memory, so one address can belong to different functions at different times. Each of them gets
/// its own `AddressId`, called a version of the address.
#[derive(Default)]
pub(super) struct JitVersions {
    /// (time from which it applies, version), sorted by time. The first version is the original `AddressId`.
    by_address: HashMap<AddressId, Vec<(u64, AddressId)>>,
    /// The stack nodes that were created to refer to versions, so that each is created once.
    nodes: HashMap<Node, StackId>,
    /// How many blocks, from the first, have `replaced_stacks` that reflect all known versions.
    updated_blocks: usize,
}

impl Profile {
    fn function_id(&mut self, binary: BinaryId, name: TextId, is_named: bool) -> FunctionId {
        let name = crate::v8::without_tier(&self[name]).map_or(name, |plain| self.texts.intern(&plain));
        let stable_name =
            crate::v8::stable_name(&self[name]).map_or(name, |stable| self.texts.intern(&stable));
        self.add_function(Function { binary, name, stable_name, is_named, is_stand_in: false })
    }

    pub(super) fn add_function(&mut self, function: Function) -> FunctionId {
        *self.lookup.functions.entry(function).or_insert_with(|| {
            self.functions.push(function);
            FunctionId(self.functions.len() as u32 - 1)
        })
    }

    pub(super) fn add_names(&mut self, id: BinaryId, names: &Names) {
        let binary = &mut self.binaries[id.0 as usize];
        if Some(names.source) >= binary.source {
            let earlier_problem = binary.problem.filter(|_| Some(names.source) == binary.source);
            binary.source = Some(names.source);
            binary.problem = names.problem.or(earlier_problem);
            binary.origin = names.origin.clone();
            binary.detail = names.detail.clone();
        } else if names.problem.is_some() {
            // The binary was named earlier, and has been overwritten since.
            binary.problem = names.problem;
        }
        let texts: Vec<_> = names.strings.iter().map(|text| self.texts.intern(text)).collect();
        // By string. Most functions are at many addresses.
        let mut functions = vec![None; texts.len()];
        for named in &names.addresses {
            let address = self.address_for(id, named);
            let Address { source, is_named, .. } = self[address];
            let chain = names.chain(named);
            if is_named && (chain.is_empty() || Some(names.source) < source) {
                continue;
            }
            let start = self.locations.len() as u32;
            for (depth, link) in chain.iter().enumerate() {
                let string = link.function.0 as usize;
                let function =
                    *functions[string].get_or_insert_with(|| self.function_id(id, texts[string], true));
                let file = link.file.map(|file| texts[file.0 as usize]);
                self.locations.push(Location { function, file, line: link.line, is_inlined: depth > 0 });
            }
            let address = &mut self.addresses[address.0 as usize];
            let old = address.locations.start as usize..address.locations.end as usize;
            // While a JIT map grows, all its addresses are named again each second. Do not store unchanged locations
            // twice.
            if self.locations[old] == self.locations[start as usize..] {
                self.locations.truncate(start as usize);
            } else {
                address.locations = start..self.locations.len() as u32;
            }
            address.symbol = named.symbol.or(address.symbol);
            address.source = Some(names.source);
            address.is_named = !chain.is_empty();
        }
    }

    /// The id that `named` applies to: the address itself or, for JIT code that replaced other code, a version of it.
    fn address_for(&mut self, binary: BinaryId, named: &AddressName) -> AddressId {
        let address = self.address_id(binary, named.offset);
        if named.since.0 == 0 {
            return address;
        }
        let since = self.recordings[self[binary].recording].since_start(named.since);
        let versions = self.jit_versions.by_address.entry(address).or_insert_with(|| vec![(0, address)]);
        let index = versions.binary_search_by_key(&since, |(since, _)| *since).unwrap_or_else(|index| {
            self.addresses.push(Address::unnamed(binary, named.offset));
            versions.insert(index, (since, AddressId(self.addresses.len() as u32 - 1)));
            self.jit_versions.updated_blocks = 0;
            index
        });
        versions[index].1
    }

    /// Makes the profile ready for views, after chunks or names have been added.
    pub(super) fn finalize(&mut self) -> Result<(), Error> {
        self.name_binaries();
        for index in 0..self.addresses.len() {
            let Address { binary, offset, symbol, ref locations, .. } = self.addresses[index];
            if locations.is_empty() {
                let start = symbol.map_or(offset, |symbol| symbol.start);
                let module = &self[binary].module;
                let remark = match module.kind {
                    ModuleKind::Skid => Some("[skid into the kernel]".into()),
                    kind if kind.is_mark() => Some(String::from_utf8_lossy(&module.path).into_owned()),
                    _ => None,
                };
                let is_named = remark.is_some();
                let name = remark.unwrap_or_else(|| match (module.kind, symbol) {
                    // The recording does not have the regions, as after `--no-symbols`.
                    (ModuleKind::Jit, None) => file_name(&module.path),
                    _ => format!("{}+{:#x}", file_name(&module.path), start.0),
                });
                let name = self.texts.intern(&name);
                let function = self.function_id(binary, name, is_named);
                self.addresses[index].is_named = is_named;
                self.addresses[index].locations =
                    self.locations.len() as u32..self.locations.len() as u32 + 1;
                self.locations.push(Location { function, file: None, line: 0, is_inlined: false });
            }
        }
        self.add_stand_ins();
        // A call tree has a branch for each function at each node, inlined ones included.
        const BRANCH_BYTES: u64 = 64;
        let branches: u64 = self.nodes.iter().map(|node| self[node.address].locations.len() as u64).sum();
        check_memory(BRANCH_BYTES * branches, self.recordings.iter().map(|recording| recording.bytes).sum())?;
        self.split_stacks_by_time()?;
        for recording in &mut self.recordings {
            recording.heap.finalize();
        }
        self.find_allocation_sites();
        self.assign_roles();
        self.classify_waits();
        Ok(())
    }

    /// Names each binary by its file name, or by its path where a recording has two binaries with one file name.
    fn name_binaries(&mut self) {
        // Only binaries of one recording can clash, so a binary that moved between recordings keeps its name. The value
        // is the only path with that file name, or `None` if there are several.
        let mut paths = HashMap::<_, Option<&[u8]>>::default();
        for binary in &self.binaries {
            let path = &binary.module.path[..];
            paths
                .entry((binary.recording, file_name(path)))
                .and_modify(|only| *only = only.filter(|only| *only == path))
                .or_insert(Some(path));
        }
        let name = |binary: &super::Binary| {
            let only_path = paths[&(binary.recording, file_name(&binary.module.path))];
            let whole_path = || String::from_utf8_lossy(&binary.module.path).into_owned();
            name_in_library(&binary.module).or(only_path.map(file_name)).unwrap_or_else(whole_path)
        };
        let names: Vec<_> = self.binaries.iter().map(name).collect();
        for (binary, name) in self.binaries.iter_mut().zip(names) {
            binary.name = self.texts.intern(&name);
        }
    }

    /// Where JIT code was replaced, gives each later sample a stack that names the code present at the sample's time.
    fn split_stacks_by_time(&mut self) -> Result<(), Error> {
        if self.jit_versions.by_address.is_empty() {
            return Ok(());
        }
        // By stack: the earliest time at which the JIT code of any of its frames was replaced.
        let mut first_replaced_at = vec![u64::MAX; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(StackId::FIRST_NODE.0 as usize) {
            let own = self
                .jit_versions
                .by_address
                .get(&node.address)
                .and_then(|versions| versions.get(1))
                .map_or(u64::MAX, |(since, _)| *since);
            first_replaced_at[index] = own.min(first_replaced_at[node.parent.0 as usize]);
        }
        let mut decoder = Decoder::default();
        for index in self.jit_versions.updated_blocks..self.blocks.len() {
            self.blocks[index].replaced_stacks.clear();
            for (sample, row) in self.decode(&self.blocks[index], &mut decoder)?.into_iter().zip(0..) {
                let (mut stack, mut path) = (sample.stack, Vec::new());
                while let Some(node) =
                    self.node(stack).filter(|_| first_replaced_at[stack.0 as usize] <= sample.time.0)
                {
                    path.push(*node);
                    stack = node.parent;
                }
                if !path.is_empty() {
                    let stack = path
                        .into_iter()
                        .rev()
                        .fold(stack, |parent, node| self.node_at(Node { parent, ..node }, sample.time.0));
                    self.blocks[index].replaced_stacks.push((row, stack));
                }
            }
        }
        self.jit_versions.updated_blocks = self.blocks.len();
        Ok(())
    }

    /// The stack for `node`, with its address changed to the version that applied at `time`.
    fn node_at(&mut self, mut node: Node, time: u64) -> StackId {
        if let Some(versions) = self.jit_versions.by_address.get(&node.address) {
            node.address = versions[versions.partition_point(|(since, _)| *since <= time) - 1].1;
        }
        *self.jit_versions.nodes.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            StackId(self.nodes.len() as u32 - 1)
        })
    }
}

fn file_name(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    Path::new(&*path).file_name().map_or(path.clone(), |name| name.to_string_lossy()).into_owned()
}
