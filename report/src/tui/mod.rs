//! The interactive terminal UI. It only displays results, which `view::explorer` computes.
//!
//! `app` holds the state of the panes, which the `keyboard` and the `mouse` change. Each pane except the `flame` graph
//! is made of `items`, which `list` draws. `draw` adds the heading and the footer, and `screen` owns the terminal.
//! `save` writes a flame graph of the threads and time range that the user has picked.

mod app;
mod draw;
mod flame;
mod items;
mod keyboard;
mod list;
mod mouse;
mod save;
mod screen;

pub use app::App;
pub use screen::{Screen, run};
