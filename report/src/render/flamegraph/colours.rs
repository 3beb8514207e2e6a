//! The colours of frames, in the SVG and in the terminal.

use crate::view::library_runs::OwnNames;
use crate::view::stacks::{Kind, Label};

pub type Rgb = (u8, u8, u8);

/// How one frame is drawn.
pub struct Paint {
    pub colour: Rgb,
    /// Text that is appended to the frame's name in its tooltip.
    pub remark: String,
}

/// The same name has the same colour in every graph. Libraries are paler than the user's functions.
pub fn colour(label: &Label, own: &OwnNames) -> Rgb {
    // Each channel is between `base` and `base + span`. A byte of the name's hash picks the value in that range.
    let [a, b, c, _] = crc32fast::hash(label.name.as_bytes()).to_le_bytes();
    let vary =
        |base: u8, span: u8, hash_byte: u8| base + (u16::from(hash_byte) * u16::from(span) / 255) as u8;
    let (red, green, blue) = match label.kind {
        Kind::Native => (vary(230, 25, a), vary(110, 100, b), vary(50, 30, c)),
        Kind::Inlined => (vary(110, 40, a), vary(195, 30, b), vary(195, 30, b)),
        Kind::Kernel => (vary(170, 30, a), vary(150, 30, a), vary(225, 30, b)),
        Kind::Jit => (vary(110, 50, a), vary(200, 35, b), vary(90, 30, c)),
        Kind::Thread => (190, 200, 215),
        Kind::Remark => (175, 175, 175),
    };
    let paler = |channel: u8| channel.midpoint(255);
    if own.is_library(label) { (paler(red), paler(green), paler(blue)) } else { (red, green, blue) }
}
