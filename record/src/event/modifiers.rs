//! The letters after an event's name.

use perf_event_open_sys::bindings::perf_event_attr;

/// Every modifier. `Modifiers::add` shows what each means.
pub const LETTERS: &str = "ukhGHIpPSDe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// The level, 1 to 3, from `:p`, `:pp` or `:ppp`.
    Exactly(u8),
    /// The highest level that the kernel accepts, from `:P`.
    Best,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers {
    pub user: bool,
    pub kernel: bool,
    pub hypervisor: bool,
    pub guest: bool,
    pub host: bool,
    pub not_idle: bool,
    pub precision: Option<Precision>,
    /// From `:S`: each sample of the leader also reads the counts of its group.
    pub read_in_samples: bool,
    pub pinned: bool,
    pub exclusive: bool,
    /// Whether the event's own name ends with modifiers. An event can also get modifiers from its group.
    pub(super) are_in_event_name: bool,
}

impl Modifiers {
    pub(super) fn add(&mut self, letters: &str) -> Result<(), String> {
        for letter in letters.chars() {
            match letter {
                'u' => self.user = true,
                'k' => self.kernel = true,
                'h' => self.hypervisor = true,
                'G' => self.guest = true,
                'H' => self.host = true,
                'I' => self.not_idle = true,
                'S' => self.read_in_samples = true,
                'D' => self.pinned = true,
                'e' => self.exclusive = true,
                'P' => self.precision = Some(Precision::Best),
                'p' => {
                    self.precision = Some(match self.precision {
                        None => Precision::Exactly(1),
                        Some(Precision::Exactly(3)) => return Err("the highest precision is ppp".into()),
                        Some(Precision::Exactly(level)) => Precision::Exactly(level + 1),
                        Some(Precision::Best) => Precision::Best,
                    });
                }
                _ => {
                    return Err(format!("{letter:?} is not a modifier; these are: {LETTERS} (case matters)"));
                }
            }
        }
        Ok(())
    }

    /// Whether the user gave `u`, `k` or `h`. If not, the event counts at every level that is allowed.
    pub fn names_privilege_levels(&self) -> bool {
        self.user || self.kernel || self.hypervisor
    }

    pub(super) fn apply_to(&self, attr: &mut perf_event_attr) {
        if self.names_privilege_levels() {
            attr.set_exclude_user((!self.user).into());
            attr.set_exclude_kernel((!self.kernel).into());
            attr.set_exclude_hv((!self.hypervisor).into());
        }
        attr.set_exclude_guest((self.host && !self.guest).into());
        attr.set_exclude_host((self.guest && !self.host).into());
        attr.set_exclude_idle(self.not_idle.into());
        attr.set_pinned(self.pinned.into());
        attr.set_exclusive(self.exclusive.into());
        attr.set_precise_ip(match self.precision {
            None => 0,
            Some(Precision::Exactly(level)) => level.into(),
            Some(Precision::Best) => 3,
        });
    }
}
