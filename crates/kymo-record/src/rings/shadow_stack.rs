//! Rebuilds a thread's regions from entries and exits, by their stack pointers.
//!
//! A frame is known by the stack pointer at its entry. A record from higher up therefore shows that
//! it was left, by an exception or `longjmp`, and an exit belongs to the frame with its own pointer.

use std::collections::BTreeMap;
use std::ops::Range;

use kymo_abi::record::LOOP_OFFSET;
use kymo_store::{Ending, NameId, Nanos, RegionStream};

/// The place of a region that no record ends.
const ROOT: u64 = u64::MAX;
/// A floating region stands this far below the frame that it is in. Frames' places are even.
const FLOATING: u64 = 1;
const EVERYWHERE: Range<u64> = 0..u64::MAX;

fn floats(place: u64) -> bool {
    place % 2 == FLOATING && place != ROOT
}

/// The frames of a stack that is not running, innermost first.
type Suspended = Vec<(u64, NameId)>;

/// The fibers of a process, by the lowest address of their stacks. They can move between threads.
#[derive(Default)]
pub struct Fibers(BTreeMap<u64, (u64, Suspended)>);

impl Fibers {
    /// Fibers that used any of this memory before are gone.
    pub fn declare(&mut self, stack: Range<u64>) {
        while let Some((&start, _)) = self
            .0
            .range(..stack.end)
            .next_back()
            .filter(|(_, (end, _))| *end > stack.start)
        {
            self.0.remove(&start);
        }
        self.0.insert(stack.start, (stack.end, Vec::new()));
    }

    pub fn names(&self) -> impl Iterator<Item = NameId> {
        self.0
            .values()
            .flat_map(|(_, frames)| frames)
            .map(|(_, name)| *name)
    }

    pub fn give_up(&mut self, names: &[NameId]) {
        self.0
            .values_mut()
            .for_each(|(_, frames)| frames.retain(|(_, name)| !names.contains(name)));
    }

    fn holding(&self, pointer: u64) -> Option<Range<u64>> {
        let (start, (end, _)) = self.0.range(..=pointer).next_back()?;
        (pointer < *end).then_some(*start..*end)
    }
}

pub struct ShadowStack {
    /// The places of its open regions descend.
    pub regions: RegionStream,
    /// The running fiber's stack, or everywhere.
    home: Range<u64>,
    /// The thread's own frames, while a fiber runs.
    own: Suspended,
    pub signal_stack: Range<u64>,
    /// Set where frames are open whose entries this thread did not record.
    pub has_unseen_frames: bool,
    pub unmatched_exits: u64,
    /// Whether the program has switched the tracing of its functions off.
    pub is_muted: bool,
}

impl ShadowStack {
    pub fn new(regions: RegionStream) -> Self {
        Self {
            regions,
            home: EVERYWHERE,
            own: Vec::new(),
            signal_stack: 0..0,
            has_unseen_frames: false,
            unmatched_exits: 0,
            is_muted: false,
        }
    }

    pub fn enter_root(&mut self, time: u64, name: NameId) {
        self.enter(ROOT, time, Some(name));
    }

    /// Where `pointer` lies in the order of frames, or `None` if it is outside the running fiber.
    /// The signal stack counts as lowest, wherever it really is.
    pub fn place(&self, pointer: u64) -> Option<u64> {
        if self.signal_stack.contains(&pointer) {
            return Some(pointer - self.signal_stack.start / 16 * 16);
        }
        self.home.contains(&pointer).then_some(pointer)
    }

    /// The stack pointers around the innermost frame that are their own place.
    pub fn plain(&self) -> Range<u64> {
        let (home, signal) = (&self.home, &self.signal_stack);
        match self.regions.place() {
            Some(top) if top < signal.start => home.start..home.end.min(signal.start),
            _ => home.start.max(signal.end)..home.end,
        }
    }

    /// A call without a name is not recorded, but shows that frames have ended.
    #[inline(always)]
    pub fn enter(&mut self, place: u64, time: u64, name: Option<NameId>) {
        self.unwind_to(place.saturating_add(1), time);
        if let Some(name) = name {
            self.regions.enter(Nanos(time), name, true, place);
        }
    }

    /// A region that no frame's end ends. It is cut into slices if it outlasts the frames around it.
    #[inline]
    pub fn push_floating(&mut self, time: u64, name: NameId, is_call: bool) {
        self.regions
            .enter(Nanos(time), name, is_call, self.floating_place());
    }

    #[inline]
    pub fn pop_floating(&mut self, time: u64, name: NameId, ending: Ending) {
        let Some(inside) = self
            .regions
            .open_places()
            .position(|(place, own)| own == name && floats(place))
        else {
            return;
        };
        if inside == 0 {
            self.regions.exit(Nanos(time), ending);
            return;
        }
        let frames = self.suspend(inside, time);
        self.regions.exit(Nanos(time), ending);
        self.resume(frames, time);
    }

    #[inline]
    fn floating_place(&self) -> u64 {
        match self.regions.place().unwrap_or(ROOT) {
            top if floats(top) => top,
            top => (top & !FLOATING).saturating_sub(FLOATING),
        }
    }

    fn float_again(&mut self, names: Vec<NameId>, time: u64) {
        names.into_iter().rev().for_each(|name| {
            self.regions
                .enter(Nanos(time), name, false, self.floating_place())
        });
    }

    /// Ends the frames below `place`, and returns the floating regions among them, the innermost first.
    #[cold]
    fn end_below(&mut self, place: u64, time: u64) -> Vec<NameId> {
        let mut floating = Vec::new();
        while let Some(top) = self.regions.place().filter(|top| *top < place) {
            let name = self.regions.exit(
                Nanos(time),
                if floats(top) {
                    Ending::Suspended
                } else {
                    Ending::Unwound
                },
            );
            floating.extend(name.filter(|_| floats(top)));
        }
        floating
    }

    #[inline(always)]
    pub fn exit(&mut self, place: u64, time: u64) {
        if self.regions.place() == Some(place) {
            self.regions.exit(Nanos(time), Ending::Returned);
        } else {
            self.exit_from_inside(place, time);
        }
    }

    fn exit_from_inside(&mut self, place: u64, time: u64) {
        let floating = self.end_below(place, time);
        if self.regions.place() == Some(place) {
            self.regions.exit(Nanos(time), Ending::Returned);
        } else if !self.has_unseen_frames || self.regions.open_places().any(|(it, _)| it % 2 == 0) {
            // The place after a loop is also reached when the loop is skipped.
            self.unmatched_exits += u64::from(place % 8 != LOOP_OFFSET);
        }
        self.float_again(floating, time);
    }

    /// Those of its open regions, and of its own while a fiber runs.
    pub fn names(&self) -> impl Iterator<Item = NameId> {
        self.regions
            .open_laps(Nanos::ZERO)
            .map(|it| it.name)
            .chain(self.own.iter().map(|(_, name)| *name))
    }

    /// Ends the regions of these names. Those inside them go on in a new slice.
    pub fn give_up(&mut self, names: &[NameId], time: u64) {
        self.own.retain(|(_, name)| !names.contains(name));
        let affected = self
            .regions
            .open_laps(Nanos(time))
            .skip_while(|it| !names.contains(&it.name))
            .count();
        let mut frames = self.suspend(affected, time);
        frames.retain(|(_, name)| !names.contains(name));
        self.resume(frames, time);
    }

    /// At most `count` frames, and never the root.
    fn suspend(&mut self, count: usize, time: u64) -> Suspended {
        let next = || {
            let place = self.regions.place().filter(|top| *top != ROOT)?;
            Some((place, self.regions.exit(Nanos(time), Ending::Suspended)?))
        };
        std::iter::from_fn(next).take(count).collect()
    }

    fn resume(&mut self, frames: Suspended, time: u64) {
        frames
            .into_iter()
            .rev()
            .for_each(|(place, name)| self.regions.enter(Nanos(time), name, false, place));
    }

    /// Ends the frames below `place`.
    #[inline]
    pub fn unwind_to(&mut self, place: u64, time: u64) {
        // A floating region stays while the frame that it is in does.
        if self
            .regions
            .place()
            .is_some_and(|top| top.saturating_add(top % 2) < place)
        {
            let floating = self.end_below(place, time);
            self.float_again(floating, time);
        }
    }

    /// Makes the stack that holds `pointer` the running one, and returns the pointer's place.
    pub fn switch_to(&mut self, pointer: u64, time: u64, fibers: &mut Fibers) -> u64 {
        let target = fibers.holding(pointer).unwrap_or(EVERYWHERE);
        if target != self.home && !self.signal_stack.contains(&pointer) {
            let mut leaving = self.suspend(usize::MAX, time);
            self.swap_frames(&mut leaving, fibers);
            self.home = target;
            let mut arriving = Vec::new();
            self.swap_frames(&mut arriving, fibers);
            self.resume(arriving, time);
        }
        self.place(pointer).unwrap_or(pointer)
    }

    fn swap_frames(&mut self, frames: &mut Suspended, fibers: &mut Fibers) {
        if self.home == EVERYWHERE {
            std::mem::swap(frames, &mut self.own);
        } else if let Some((_, stored)) = fibers.0.get_mut(&self.home.start) {
            std::mem::swap(frames, stored);
        }
    }

    /// Ends all but the root, as the thread is exiting. Its destructors may still record.
    pub fn unwind_all(&mut self, time: u64) {
        self.unwind_to(ROOT - 1, time);
        self.has_unseen_frames = true;
    }

    /// Ends what is still open. The root region has then run its course.
    pub fn finish(&mut self, time: u64, root: Ending) {
        while let Some(place) = self.regions.place() {
            self.regions.exit(
                Nanos(time),
                if place == ROOT {
                    root
                } else {
                    Ending::Unfinished
                },
            );
        }
    }
}
