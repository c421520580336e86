//! Opens runs, and replays their events.

pub mod chunk_index;
pub mod copies;
pub mod damage;
pub mod part;
pub mod ranks;
pub mod replay;
pub mod run;
pub mod stand_ins;
pub mod tail;
pub mod visitor;
pub mod within;
