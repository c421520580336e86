//! All ranks' buffers.

use std::fs::File;
use std::io;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Error, GUARD_BYTES, Room};

const PAGE: u64 = 4096;

pub fn file(bytes: u64) -> io::Result<File> {
    let file = File::from(memfd_create("kymo-collective", MemfdFlags::CLOEXEC)?);
    file.set_len(bytes).map(|()| file)
}

/// The least that the machine and the process's control groups allow.
fn free_bytes() -> u64 {
    let text = |path: &std::path::Path| std::fs::read_to_string(path).unwrap_or_default();
    let field = |text: String, key: &str| {
        text.lines().find_map(|line| {
            line.strip_prefix(key)?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        })
    };
    let machine = field(text("/proc/meminfo".as_ref()), "MemAvailable:").map(|it| it << 10);
    let groups = text("/proc/self/cgroup".as_ref());
    let own = std::path::Path::new(
        groups
            .lines()
            .find_map(|it| it.strip_prefix("0::/"))
            .unwrap_or_default(),
    );
    let limits = own.ancestors().filter_map(|group| {
        let read = |name, key| {
            field(
                text(
                    &std::path::Path::new("/sys/fs/cgroup")
                        .join(group)
                        .join(name),
                ),
                key,
            )
        };
        let used = ["anon ", "shmem "]
            .iter()
            .filter_map(|key| read("memory.stat", key))
            .sum();
        Some(read("memory.max", "")?.saturating_sub(used))
    });
    limits.chain(machine).min().unwrap_or(u64::MAX)
}

impl Room {
    /// The sizes of a rank's two buffers. The self-test needs a word for each rank.
    fn sizes(self) -> [u128; 2] {
        let output =
            u128::from(self.output_bytes.max(8 * u64::from(self.ranks))) + u128::from(GUARD_BYTES);
        [self.input_bytes.into(), output].map(|it| it.next_multiple_of(PAGE.into()))
    }

    pub(super) fn allocate(self) -> Result<File, Error> {
        let bytes = self.sizes().iter().sum::<u128>() * u128::from(self.ranks);
        // Each rank has page tables for all of it.
        let (needed, free) = (bytes + bytes / 512 * u128::from(self.ranks), free_bytes());
        if needed > free.into() {
            return Err(Error::Memory {
                needed: needed >> 20,
                free: free >> 20,
            });
        }
        Ok(file(bytes as u64)?)
    }
}

/// One rank's mapping of them.
pub struct Buffers {
    mapping: MmapRaw,
    sizes: [u64; 2],
    pub room: Room,
}

impl Buffers {
    pub fn map(room: Room, file: &File) -> io::Result<Self> {
        Ok(Self {
            mapping: MmapRaw::map_raw(file)?,
            sizes: room.sizes().map(|it| it as u64),
            room,
        })
    }

    #[inline(always)]
    fn place(&self, rank: u32, before: u64, size: u64, [offset, bytes]: [u64; 2]) -> *mut u8 {
        assert!(
            rank < self.room.ranks && offset + bytes <= size,
            "an operation exceeds its room"
        );
        let start = u64::from(rank) * (self.sizes[0] + self.sizes[1]) + before + offset;
        self.mapping.as_mut_ptr().wrapping_add(start as usize)
    }

    /// The start of some bytes, which are then known to be mapped.
    #[inline(always)]
    pub fn input(&self, rank: u32, offset: u64, bytes: u64) -> *mut u8 {
        self.place(rank, 0, self.sizes[0], [offset, bytes])
    }

    #[inline(always)]
    pub fn output(&self, rank: u32, offset: u64, bytes: u64) -> *mut u8 {
        self.place(rank, self.sizes[0], self.sizes[1], [offset, bytes])
    }

    /// Faults a rank's pages in, so that no timed operation does.
    pub fn touch(&self, rank: u32, mut beat: impl FnMut()) {
        const PIECE: u64 = 16 << 20;
        let (start, bytes) = (self.input(rank, 0, 0), self.sizes[0] + self.sizes[1]);
        for offset in (0..bytes).step_by(PIECE as usize) {
            let (piece, length) = (
                start.wrapping_add(offset as usize),
                PIECE.min(bytes - offset) as usize,
            );
            // SAFETY: the piece is mapped, and nothing writes to it until all ranks are prepared.
            unsafe {
                if libc::madvise(piece.cast(), length, libc::MADV_POPULATE_WRITE) != 0 {
                    (0..length)
                        .step_by(PAGE as usize)
                        .for_each(|it| _ = piece.add(it).read_volatile());
                }
            }
            beat();
        }
    }
}
