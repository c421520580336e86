//! Finds the repeating pattern in a sequence of kernels or of calls that communicate.
//!
//! An *anchor* is an event that occurs a fixed number of times in each step. It is one if the events
//! between its occurrences are mostly the same from one step to the next. The order of events
//! decides, and not their times, so slow steps do not hide the pattern.

use std::cmp::Reverse;

use kymo_store::{NameId, Nanos};
use rustc_hash::FxHashMap;

use super::marks::MIN_STEPS;

/// An anchor occurs at most this often in a step.
const MAX_REPEATS: usize = 32;
/// A pause of less than one part in this many of a longer one lies inside a burst of calls.
const BURST_PART: u64 = 8;

/// What an event says of the steps by its kind alone. A later one says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Landmark {
    /// The host has waited for the GPU.
    Synchronisation,
    GraphLaunch,
    /// A kernel of an optimizer.
    Optimizer,
}

/// A kernel or a call.
#[derive(Clone, Copy)]
pub struct Event {
    pub end: Nanos,
    pub name: NameId,
    /// A hash of the name, and of the peer and the tag of a message.
    pub kind: u64,
    /// A hash of the kind, and of the size of a message.
    pub details: u64,
    pub landmark: Option<Landmark>,
}

/// Which events are the occurrences of an anchor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Anchor {
    Details(u64),
    Name(NameId),
    /// The kernels of an optimizer, whatever their names are. The rest of a step may vary.
    Optimizer,
}

impl Anchor {
    fn occurrences(self, events: &[Event]) -> Vec<usize> {
        let matches = |event: &Event| match self {
            Self::Details(details) => event.details == details,
            Self::Name(name) => event.name == name,
            Self::Optimizer => event.landmark == Some(Landmark::Optimizer),
        };
        (0..events.len())
            .filter(|index| matches(&events[*index]))
            .collect()
    }
}

/// How to cut a sequence into steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pattern {
    anchor: Anchor,
    /// How often the anchor occurs in a step.
    repeats: usize,
    /// What each step contains.
    pub landmark: Option<Landmark>,
}

/// A pattern that fits, with how well it does.
struct Fit {
    pattern: Pattern,
    steps: usize,
    /// The time of the steps that are like the next.
    repeated: Nanos,
}

/// Running sums over a sequence, by which any two pieces of it are compared at once.
struct Sums<'a> {
    events: &'a [Event],
    hashes: Vec<u64>,
    landmarks: Vec<u32>,
    landmark: Option<Landmark>,
}

impl<'a> Sums<'a> {
    fn new(events: &'a [Event], landmark: Option<Landmark>, hash: fn(&Event) -> u64) -> Self {
        let mut sums = Self {
            events,
            hashes: Vec::new(),
            landmarks: Vec::new(),
            landmark,
        };
        let (mut hashes, mut landmarks) = (0u64, 0);
        for event in events {
            hashes = hashes.wrapping_add(hash(event));
            // Without any landmark in the sequence, each event counts as one.
            landmarks += u32::from(landmark.is_none() || event.landmark == landmark);
            sums.hashes.push(hashes);
            sums.landmarks.push(landmarks);
        }
        sums
    }

    /// Tries steps of `repeats` occurrences. They fit if most events are in a step like the next.
    fn fit(&self, anchor: Anchor, occurrences: &[usize], repeats: usize) -> Option<Fit> {
        let hash = |from: usize, to: usize| self.hashes[to].wrapping_sub(self.hashes[from]);
        let (mut all_events, mut repeated_events) = (0, 0);
        let mut repeated = Nanos::ZERO;
        let starts = Vec::from_iter(occurrences.iter().copied().step_by(repeats));
        for three in starts.windows(3) {
            let (start, end, next_end) = (three[0], three[1], three[2]);
            all_events += end - start;
            let has_landmark = self.landmarks[end] > self.landmarks[start];
            if has_landmark && hash(start, end) == hash(end, next_end) {
                repeated_events += end - start;
                repeated += self.events[end].end - self.events[start].end;
            }
        }
        (2 * repeated_events > all_events).then_some(Fit {
            pattern: Pattern {
                anchor,
                repeats,
                landmark: self.landmark,
            },
            steps: occurrences.len() / repeats,
            repeated,
        })
    }

    /// The shortest step that each anchor gives.
    fn all_fits(&self, anchors: &FxHashMap<Anchor, Vec<usize>>) -> Vec<Fit> {
        let mut fits = Vec::new();
        for (&anchor, occurrences) in anchors {
            let max_repeats = MAX_REPEATS.min(occurrences.len() / MIN_STEPS);
            fits.extend((1..=max_repeats).find_map(|count| self.fit(anchor, occurrences, count)));
        }
        fits
    }
}

/// A hash under which two steps are alike if they have as many events.
fn count_alone(_: &Event) -> u64 {
    1
}

/// A hash under which two steps are alike if they launch as many graphs, and wait as often.
fn landmarks_alone(event: &Event) -> u64 {
    event
        .landmark
        .map_or(0, |landmark| 1 << (20 * landmark as u64))
}

/// The most telling kind of landmark that repeats. A step must contain one: without that, the
/// layers of a model would pass for its steps.
fn main_landmark(events: &[Event]) -> Option<Landmark> {
    let kinds = [
        Landmark::Optimizer,
        Landmark::GraphLaunch,
        Landmark::Synchronisation,
    ];
    kinds.into_iter().find(|kind| {
        let of_kind = events.iter().filter(|event| event.landmark == Some(*kind));
        of_kind.count() >= MIN_STEPS
    })
}

/// Of the patterns that explain much of the time, chooses the shortest step. Anchors that a few
/// steps lack or repeat give other counts, so the count that most anchors agree on is taken.
fn choose(mut fits: Vec<Fit>) -> Option<Pattern> {
    let longest = fits.iter().map(|fit| fit.repeated).max()?;
    fits.retain(|fit| fit.repeated >= longest / 2);
    let most_steps = fits.iter().map(|fit| fit.steps).max()?;
    fits.retain(|fit| 3 * fit.steps > 2 * most_steps);
    let fewest_repeats = fits.iter().map(|fit| fit.pattern.repeats).min()?;
    fits.retain(|fit| fit.pattern.repeats == fewest_repeats);
    let votes = |steps| fits.iter().filter(|fit| fit.steps == steps).count();
    let best = fits.iter().max_by_key(|fit| {
        let is_exact = matches!(fit.pattern.anchor, Anchor::Details(_));
        let anchor = Reverse(fit.pattern.anchor);
        (votes(fit.steps), is_exact, fit.steps, anchor)
    });
    Some(best?.pattern)
}

impl Pattern {
    /// Finds the pattern of `events`, which are in order of time.
    pub fn find(events: &[Event]) -> Option<Self> {
        let mut landmark = main_landmark(events);
        if landmark == Some(Landmark::Optimizer) {
            let pattern = Self {
                anchor: Anchor::Optimizer,
                repeats: 1,
                landmark,
            };
            if pattern.step_ends(events).len() >= MIN_STEPS {
                return Some(pattern);
            }
            landmark = None;
        }
        let mut anchors = FxHashMap::<Anchor, Vec<usize>>::default();
        for (index, event) in events.iter().enumerate() {
            // A graph's kernels also run outside it, as before its capture.
            if landmark == Some(Landmark::GraphLaunch) && event.landmark != landmark {
                continue;
            }
            for anchor in [Anchor::Name(event.name), Anchor::Details(event.details)] {
                anchors.entry(anchor).or_default().push(index);
            }
        }
        let length = events.last()?.end - events.first()?.end;
        let fits = |landmark, hash| Sums::new(events, landmark, hash).all_fits(&anchors);
        let explains_much = |fits: &[Fit]| fits.iter().any(|fit| fit.repeated > length / 4);
        let mut found = fits(landmark, |event| event.details);
        match landmark {
            // The host runs ahead, so a launch has no fixed place among the kernels.
            Some(Landmark::GraphLaunch) => found = fits(landmark, landmarks_alone),
            // Libraries choose kernels by the sizes of their data, which grow from token to token.
            Some(Landmark::Synchronisation) => found.extend(fits(landmark, count_alone)),
            // Sizes tell the messages of a step apart, unless they keep changing.
            _ if !explains_much(&found) => found.extend(fits(None, |event| event.kind)),
            _ => {}
        }
        // A few synchronisations may be no part of the steps.
        if found.is_empty() && landmark.is_some() {
            found = fits(None, |event| event.details);
        }
        choose(found)
    }

    /// Whether this pattern of earlier events goes on in `events`.
    pub fn holds_in(&self, events: &[Event]) -> bool {
        let occurrences = self.anchor.occurrences(events);
        if self.anchor == Anchor::Optimizer {
            return !occurrences.is_empty();
        }
        let hash: fn(&Event) -> u64 = match self.landmark {
            Some(Landmark::GraphLaunch) => landmarks_alone,
            Some(_) => count_alone,
            None => |event| event.kind,
        };
        let sums = Sums::new(events, self.landmark, hash);
        sums.fit(self.anchor, &occurrences, self.repeats).is_some()
    }

    /// The indexes of the events with which steps end.
    pub fn step_ends(&self, events: &[Event]) -> Vec<usize> {
        let occurrences = self.anchor.occurrences(events);
        if self.anchor == Anchor::Optimizer {
            return ends_of_bursts(&occurrences);
        }
        let Some(&first) = occurrences.first() else {
            return Vec::new();
        };
        let pause = |at: usize| events[occurrences[at]].end - events[occurrences[at - 1]].end;
        let mut ends = vec![first];
        let mut next = self.repeats;
        while next < occurrences.len() {
            // A step with an extra occurrence ends a little later, at the next long pause.
            let choices = next..occurrences.len().min(next + self.repeats);
            let longest = choices.clone().map(pause).max().unwrap_or_default();
            let is_long = |at: &usize| pause(*at) >= longest / BURST_PART;
            let chosen = choices.clone().find(is_long).unwrap_or(next);
            ends.push(occurrences[chosen]);
            next = chosen + self.repeats;
        }
        let is_message = events[first].details != events[first].kind;
        if is_message {
            ends = without_bursts(ends, events);
        }
        ends
    }
}

/// Drops the `ends` that follow the last one at once. Equal messages, as to the two sides of a grid,
/// look like steps of their own.
fn without_bursts(ends: Vec<usize>, events: &[Event]) -> Vec<usize> {
    let pause = |pair: &[usize]| events[pair[1]].end - events[pair[0]].end;
    let mut pauses = Vec::from_iter(ends.windows(2).map(pause));
    let mean = pauses.iter().sum::<Nanos>() / pauses.len().max(1) as u64;
    pauses.retain(|pause| *pause >= mean / BURST_PART);
    pauses.sort_unstable();
    // Up to half of what is left may still be short.
    let Some(&usual) = pauses.get(pauses.len() * 2 / 3) else {
        return ends;
    };
    let later = ends
        .windows(2)
        .filter(|pair| pause(pair) >= usual / BURST_PART);
    ends[..1]
        .iter()
        .copied()
        .chain(later.map(|pair| pair[1]))
        .collect()
}

/// The last index of each group of `indexes` that lie close together.
fn ends_of_bursts(indexes: &[usize]) -> Vec<usize> {
    let mut distances = Vec::from_iter(indexes.windows(2).map(|pair| pair[1] - pair[0]));
    distances.sort_unstable();
    // Half of all events lie in distances of at least this length, which is that of a step.
    let mut remaining = distances.iter().sum::<usize>() / 2;
    let typical = distances.iter().find(|distance| {
        remaining = remaining.saturating_sub(**distance);
        remaining == 0
    });
    let Some(&typical) = typical else {
        return Vec::new();
    };
    let bursts = indexes.chunk_by(|earlier, later| 2 * (later - earlier) < typical);
    bursts.map(|burst| burst[burst.len() - 1]).collect()
}

#[cfg(test)]
mod tests {
    use kymo_store::fingerprint;

    use super::*;

    /// Counts the steps of a sequence of letters. `S` is a synchronisation, `G` a graph's launch and `O` an optimizer's
    /// kernel. A dot is a long pause.
    fn steps(sequence: &str) -> Option<usize> {
        let mut time = 0;
        let mut events = Vec::new();
        for letter in sequence.chars() {
            time += if letter == '.' { 1000 } else { 1 };
            let kind = fingerprint(&[letter.into()]);
            let event = Event {
                end: Nanos(time),
                name: NameId(letter.into()),
                kind,
                details: kind,
                landmark: match letter {
                    'S' => Some(Landmark::Synchronisation),
                    'G' => Some(Landmark::GraphLaunch),
                    'O' => Some(Landmark::Optimizer),
                    _ => None,
                },
            };
            events.extend((letter != '.').then_some(event));
        }
        Some(Pattern::find(&events)?.step_ends(&events).len())
    }

    #[test]
    fn the_layers_of_a_model_are_not_its_steps() {
        let token = format!("e{}hS", "abc".repeat(80));
        assert_eq!(steps(&format!("xyz{}", token.repeat(12))), Some(12));
    }

    #[test]
    fn tokens_are_steps_although_their_kernels_change() {
        let token = |index: usize| format!("e{}hS", ["ab", "ac", "ad"][index % 3]);
        assert_eq!(steps(&String::from_iter((0..30usize).map(token))), Some(30));
    }

    #[test]
    fn several_graphs_before_one_synchronisation_are_one_step() {
        assert_eq!(steps(&"GaGbGcS".repeat(10)), Some(10));
    }

    #[test]
    fn a_rare_extra_is_a_part_of_a_step() {
        let ten_steps = format!("{}log", ".ab".repeat(10));
        assert_eq!(steps(&ten_steps.repeat(7)), Some(70));
    }

    #[test]
    fn an_optimizer_ends_a_step_however_the_rest_varies() {
        let step = |index: usize| format!("{}OxOO", "abS".repeat(20 + index));
        assert_eq!(steps(&String::from_iter((0..9).map(step))), Some(9));
    }

    #[test]
    fn a_sequence_that_does_not_repeat_has_no_steps() {
        assert_eq!(steps("abcdefghij"), None);
        assert_eq!(steps("abacadaeafagahai"), None);
    }
}
