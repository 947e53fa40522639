//! Any array's values as aligned blocks of vectors, and results back into arrays.
//!
//! Kernels see a [`Tile`]: a few instances, whose classes come in one or more [`Block`]s. With few
//! classes each lane holds an instance and each vector a class. With many, a tile is one instance
//! and the lanes hold classes. A value per instance is a vector either way, so that each kernel is
//! written once. The choice depends on the numbers of members and classes alone, and lanes never
//! affect one another, so the bits of a result depend on neither strides nor batch.

mod ahead;
mod axes;
mod block;
mod job;
mod lanes;
mod panel;
mod rows;
mod selection;
mod source;
mod stage;
mod state;
mod tile;

pub use ahead::Ahead;
pub use axes::Axes;
pub use block::Block;
pub(crate) use block::logits;
pub use job::{Job, Labels, Member, Output, Sink, SinkType};
pub use lanes::Lanes;
pub use panel::{Panel, Paneling};
pub use rows::{Handle, Line, Rows};
pub use source::{Kind, Source};
pub use stage::Plan;
pub use state::{PerMember, State};
pub use tile::Tile;
