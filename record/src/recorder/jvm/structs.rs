//! HotSpot's description of its own C++ classes: `gHotSpotVMStructs` lists their fields, and `gHotSpotVMTypes` their
//! sizes. The layout of those two tables is given by further exported variables, so no version's layout is assumed.

use foldhash::HashMap;
use precord_format::CodeRange;

use crate::recorder::address_space::AddressSpace;
use crate::recorder::elf;
use crate::recorder::memory::ProcessMemory;

/// The tables have about a thousand rows each.
const MOST_ROWS: u64 = 10_000;
const SYMBOL_PREFIX: &str = "gHotSpotVM";

pub struct Structs {
    /// By `Class::field`: the offset of an ordinary field, or the address of a static one.
    fields: HashMap<Vec<u8>, u64>,
    sizes: HashMap<Vec<u8>, u64>,
}

impl Structs {
    pub fn read(space: &AddressSpace, library_address: u64, memory: ProcessMemory) -> Option<Self> {
        let region = space.find(library_address)?;
        let offset = region.offset_of(library_address);
        let linked_address = offset.0.wrapping_add(CodeRange::bias_at(&region.binary.module().code, offset)?);
        let load_bias = library_address.wrapping_sub(linked_address);
        let symbols = region.binary.read(|contents| elf::exported_symbols(contents, SYMBOL_PREFIX))?;
        let variable = |name: &str| memory.word(symbols.get(name)?.wrapping_add(load_bias));

        let rows_of = |table: &str| {
            let (first, stride) =
                (variable(&format!("{table}s"))?, variable(&format!("{table}EntryArrayStride"))?);
            let class_at = variable(&format!("{table}EntryTypeNameOffset"))?;
            // The last row has a null name.
            Some((0..MOST_ROWS).map_while(move |index| {
                let row = first.wrapping_add(index.wrapping_mul(stride));
                Some((row, memory.text(memory.word(row.wrapping_add(class_at))?)?))
            }))
        };
        let (name_at, offset_at, address_at, size_at) = (
            variable("StructEntryFieldNameOffset")?,
            variable("StructEntryOffsetOffset")?,
            variable("StructEntryAddressOffset")?,
            variable("TypeEntrySizeOffset")?,
        );
        let mut structs = Self { fields: HashMap::default(), sizes: HashMap::default() };
        for (row, class) in rows_of("Struct")? {
            let column = |at| memory.word(row.wrapping_add(at));
            let name = [&class[..], b"::", &memory.text(column(name_at)?)?].concat();
            let static_address = column(address_at)?;
            structs
                .fields
                .insert(name, if static_address == 0 { column(offset_at)? } else { static_address });
        }
        for (row, class) in rows_of("Type")? {
            structs.sizes.insert(class, memory.word(row.wrapping_add(size_at))?);
        }
        Some(structs)
    }

    pub fn field(&self, name: &str) -> Option<u64> {
        self.fields.get(name.as_bytes()).copied()
    }

    pub fn size_of(&self, class: &str) -> Option<u64> {
        self.sizes.get(class.as_bytes()).copied()
    }
}
