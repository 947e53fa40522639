//! Any array's values as aligned blocks of vectors, and results back into arrays.
//!
//! Kernels see a [`Tile`]: a few instances, whose classes come in one or more [`Block`]s. With few
//! classes each lane holds an instance and each vector a class. With many, a tile is one instance
//! and the lanes hold classes. A value per instance is a vector either way, so that each kernel is
//! written once. The choice depends on the numbers of members and classes alone, and lanes never
//! affect one another, so the bits of a result depend on neither strides nor batch.

mod axes;
mod backward;
mod block;
mod job;
mod lanes;
mod members;
mod panel;
mod prefetcher;
mod rows;
mod selection;
mod sink;
mod source;
mod stage;
mod state;
mod tile;

pub use axes::Axes;
pub use backward::{Backward, Gradient};
pub use block::Block;
pub use job::{Job, Labels, Member};
pub use lanes::Lanes;
pub use members::{MemberRow, Members, Read, Table};
pub use panel::{Panel, Paneling};
pub use prefetcher::Prefetcher;
pub use rows::{RowView, Rows, Scratch};
pub use sink::{Sink, SinkType};
pub use source::{Kind, Source};
pub use stage::{BLOCK_CLASSES, FEW_CLASSES, Plan};
pub use state::{PerMember, State};
pub use tile::{Request, Tile};
