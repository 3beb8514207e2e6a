//! The views, in a terminal. It adds nothing up itself.
//!
//! `model` holds the profile, what is picked, and the views of that. `app` turns keys into changes of it.
//! Each pane but the `flame` graph is a list of `items`, and `draw` puts them on the `screen`.

mod app;
mod draw;
mod flame;
mod items;
mod model;
mod screen;

pub use app::App;
pub use model::Model;
pub use screen::{Screen, run};
