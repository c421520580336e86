//! The ids by which events refer to the definitions of a run: names, processes, threads and so on.
//!
//! Each kind of id is a type of its own, so that one cannot be taken for another. A writer numbers
//! the definitions of its part from zero. A reader merges the parts, and turns each part's ids into
//! indexes into the lists of the whole [`crate::Run`].

use std::fmt;

use serde::{Deserialize, Serialize};

/// What all ids have in common, for code that handles several kinds.
pub trait Id: Copy + Eq {
    /// The id of the definition at `index` in its list.
    fn from_index(index: usize) -> Self;

    /// The position of the definition in its list.
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// An id that no definition has, for use as a placeholder.
            pub const MAX: Self = Self(u32::MAX);

            /// The id of the definition at `index` in its list.
            #[inline(always)]
            pub const fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            /// The position of the definition in its list.
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// The ids of a list of `count` definitions, in order.
            pub fn all(count: usize) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
                (0..count).map(Self::from_index)
            }

            /// Pairs each item of a list with its id.
            pub fn enumerate<T>(list: impl IntoIterator<Item = T>) -> impl Iterator<Item = (Self, T)> {
                (0..).map(Self).zip(list)
            }
        }

        impl Id for $name {
            #[inline(always)]
            fn from_index(index: usize) -> Self {
                Self::from_index(index)
            }

            #[inline(always)]
            fn index(self) -> usize {
                self.index()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        /// Stays on one line under `{:#?}`, unlike a derived implementation.
        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{}({})", stringify!($name), self.0)
            }
        }

        ids!(@widen $name: u32, u64, i64);
    )*};
    (@widen $name:ident: $($number:ty),*) => {$(
        impl From<$name> for $number {
            #[inline(always)]
            fn from(id: $name) -> Self {
                id.0.into()
            }
        }
    )*};
}

ids! {
    /// An index into [`crate::Run::names`].
    NameId;
    /// An index into [`crate::Run::processes`]. The system's id of a process is its `pid`.
    ProcessId;
    /// An index into [`crate::Run::threads`]. The system's id of a thread is its `tid`.
    ThreadId;
    /// An index into [`crate::Run::devices`].
    DeviceId;
    /// An index into [`crate::Run::counters`].
    CounterId;
    /// An index into [`crate::Run::ranges`].
    RangeId;
    /// An index into [`crate::Stacks::locations`].
    LocationId;
    /// An index into [`crate::Stacks::paths`].
    PathId;
    /// An index into [`crate::Run::instructions`].
    InstructionId;
}
