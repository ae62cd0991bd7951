//! What every screen is drawn with. Nothing here knows what it shows.

mod canvas;
mod form;
mod input;
mod listing;
pub mod theme;
mod wrap;

pub use canvas::{Canvas, Drawn, progress_line, split_bottom, split_top};
pub use form::Form;
pub use input::{draw_input, type_into};
pub use listing::{Column, Cursor, Listed, Listing, draw_table};
pub use wrap::{paragraphs, styled_line, wrap_anywhere, wrap_words};
