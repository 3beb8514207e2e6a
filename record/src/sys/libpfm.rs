//! The system's libpfm4, which knows the vendors' names for hardware events. It is loaded on first use.
//!
//! The structs are those of version 0 of its ABI. Each states its own size, so later libraries accept them too.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libloading::Library;
use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER1, perf_event_attr};

const SUCCESS: c_int = 0;
const OS_PERF_EVENT: c_int = 1;
const PMU_TYPE_CORE: c_int = 1;
const ATTRIBUTE_UNIT_MASK: c_int = 1;
const FLAG_IS_PRESENT: c_uint = 1;
const EVENT_CAN_BE_PRECISE: c_uint = 1;
const UNIT_MASK_CAN_BE_PRECISE: c_uint = 2;
const USER_AND_KERNEL: c_int = 0x09;
/// The library has a table of events for each model of PMU, but does not say how many. Version 4.13 has about 500.
const MOST_TABLES: c_int = 4096;

#[repr(C)]
#[derive(Default)]
struct PmuInfo {
    name: *const c_char,
    description: *const c_char,
    size: usize,
    id: c_int,
    kind: c_int,
    events: c_int,
    first_event: c_int,
    unused: [c_int; 3],
    flags: c_uint,
}

#[repr(C)]
#[derive(Default)]
struct EventInfo {
    name: *const c_char,
    description: *const c_char,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    unused: [c_int; 3],
    attributes: c_int,
    reserved: c_int,
    flags: c_uint,
}

#[repr(C)]
#[derive(Default)]
struct AttributeInfo {
    name: *const c_char,
    description: *const c_char,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    kind: c_int,
    unused: [c_int; 2],
    flags: c_uint,
    default_value: u64,
}

#[repr(C)]
struct EncodeRequest {
    attr: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    unused: [c_int; 4],
}

pub struct Event {
    /// The name of its table, such as `skl`. A hybrid processor has a table for each type of core.
    pub table: String,
    pub name: String,
    pub description: String,
    /// Whether it can take precise samples, with at least one of its unit masks.
    pub can_be_precise: bool,
    pub unit_masks: Vec<UnitMask>,
}

/// One of the variants of an event, such as `L3_MISS` of `MEM_LOAD_RETIRED`.
pub struct UnitMask {
    pub name: String,
    pub description: String,
    pub can_be_precise: bool,
}

pub struct Libpfm {
    pmu_info: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    next_event: unsafe extern "C" fn(c_int) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int,
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeRequest) -> c_int,
    error_text: unsafe extern "C" fn(c_int) -> *const c_char,
    _library: Library,
}

/// The library has global state, and is not safe to call from two threads at once.
static LIBPFM: LazyLock<Option<Mutex<Libpfm>>> = LazyLock::new(|| Libpfm::load().ok().map(Mutex::new));

/// # Safety
/// The pointer must be null, or point to a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the pointer is not null, so the caller guarantees that it points to a C string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

impl Libpfm {
    /// `None` if it is not installed.
    pub fn get() -> Option<MutexGuard<'static, Self>> {
        Some(LIBPFM.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the types of the functions are those in pfmlib.h, and the library stays loaded while they are used.
        unsafe {
            let library = Library::new("libpfm.so.4")?;
            // If this fails, so does every later call, and there are no events.
            library.get::<unsafe extern "C" fn() -> c_int>("pfm_initialize")?();
            Ok(Self {
                pmu_info: *library.get("pfm_get_pmu_info")?,
                next_event: *library.get("pfm_get_event_next")?,
                event_info: *library.get("pfm_get_event_info")?,
                attribute_info: *library.get("pfm_get_event_attr_info")?,
                encode: *library.get("pfm_get_os_event_encoding")?,
                error_text: *library.get("pfm_strerror")?,
                _library: library,
            })
        }
    }

    /// The events of this processor's cores.
    pub fn core_events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for id in 0..MOST_TABLES {
            let mut pmu = PmuInfo { size: size_of::<PmuInfo>(), ..PmuInfo::default() };
            // SAFETY: the struct is live and states its size. The library checks the id.
            let is_known = unsafe { (self.pmu_info)(id, &mut pmu) } == SUCCESS;
            if !is_known || pmu.kind != PMU_TYPE_CORE || pmu.flags & FLAG_IS_PRESENT == 0 {
                continue;
            }
            // SAFETY: the library has set the name to one of its constants.
            let table = unsafe { text(pmu.name) };
            let mut index = pmu.first_event;
            while index >= 0 {
                events.extend(self.event(&table, index));
                // SAFETY: the library checks the index.
                index = unsafe { (self.next_event)(index) };
            }
        }
        events
    }

    fn event(&self, table: &str, index: c_int) -> Option<Event> {
        let mut info = EventInfo { size: size_of::<EventInfo>(), ..EventInfo::default() };
        // SAFETY: the struct is live and states its size. On success, its strings are the library's constants.
        unsafe {
            ((self.event_info)(index, OS_PERF_EVENT, &mut info) == SUCCESS).then(|| Event {
                table: table.into(),
                name: text(info.name),
                description: text(info.description),
                can_be_precise: info.flags & EVENT_CAN_BE_PRECISE != 0,
                unit_masks: (0..info.attributes).filter_map(|number| self.unit_mask(index, number)).collect(),
            })
        }
    }

    /// `None` if the attribute is a modifier and not a unit mask.
    fn unit_mask(&self, event: c_int, attribute: c_int) -> Option<UnitMask> {
        let mut info = AttributeInfo { size: size_of::<AttributeInfo>(), ..AttributeInfo::default() };
        // SAFETY: as in `event`.
        unsafe {
            let is_known = (self.attribute_info)(event, attribute, OS_PERF_EVENT, &mut info) == SUCCESS;
            (is_known && info.kind == ATTRIBUTE_UNIT_MASK).then(|| UnitMask {
                name: text(info.name),
                description: text(info.description),
                can_be_precise: info.flags & UNIT_MASK_CAN_BE_PRECISE != 0,
            })
        }
    }

    /// The attr for an event in the library's syntax, or the library's error message.
    pub fn attr_of(&self, event: &str) -> Result<perf_event_attr, String> {
        let event = CString::new(event).map_err(|error| error.to_string())?;
        let mut attr = perf_event_attr { size: PERF_ATTR_SIZE_VER1, ..Default::default() };
        let mut request = EncodeRequest {
            attr: &mut attr,
            full_name: null_mut(),
            size: size_of::<EncodeRequest>(),
            unused: [0; 4],
        };
        // SAFETY: the string, the request and the attr are live, and the last two state their sizes. An error's text is
        // one of the library's constants.
        unsafe {
            match (self.encode)(event.as_ptr(), USER_AND_KERNEL, OS_PERF_EVENT, &mut request) {
                SUCCESS => Ok(attr),
                error => Err(text((self.error_text)(error))),
            }
        }
    }
}
