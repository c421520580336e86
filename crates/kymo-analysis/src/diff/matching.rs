//! Finds the same function in two runs, which may be of different builds of a program.
//!
//! Two builds seldom agree on everything: they lie in different folders, an edit shifts lines, and
//! the executable may have another name. So a name that is unique decides alone. Among *namesakes*,
//! which are different functions of one name, the surest evidence is tried first: whole paths, then
//! ever shorter ends of them, and last the lines.

use std::collections::BTreeMap;

use kymo_store::{NameId, Run, file_name, path_tail};
use rustc_hash::FxHashMap;

/// How many of a path's last components are compared, in the order in which that is tried.
const PATH_DEPTHS: [usize; 7] = [usize::MAX, 6, 5, 4, 3, 2, 1];

/// Something of each of two runs, at the indexes [`BEFORE`] and [`AFTER`].
pub type Both<T> = [T; 2];
/// The index of the earlier run.
pub const BEFORE: usize = 0;
/// The index of the later run.
pub const AFTER: usize = 1;

/// One function of one run.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    id: NameId,
    name: &'a str,
    /// The path of its binary. Empty if the run does not say where its functions are.
    module: &'a str,
    /// The path of its source file. Empty if that is not known.
    file: &'a str,
    line: u32,
}

impl<'a> Candidate<'a> {
    pub fn new(id: NameId, run: &'a Run) -> Self {
        let declaration = run.names[id.index()].declaration;
        Self {
            id,
            name: run.plain(id),
            module: declaration.map_or("", |place| run.text(place.module)),
            file: declaration
                .and_then(|place| place.file)
                .map_or("", |file| run.text(file)),
            line: declaration.map_or(0, |place| place.line),
        }
    }
}

/// How the first line of a function has moved from one run to the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LineMove {
    from: u32,
    to: u32,
}

impl LineMove {
    fn between(old: &Candidate, new: &Candidate) -> Self {
        Self {
            from: old.line,
            to: new.line,
        }
    }

    fn shift(self) -> i64 {
        i64::from(self.to) - i64::from(self.from)
    }

    /// By how many lines this move differs from what the `landmarks` of its file suggest. A function
    /// has moved as far as the landmark before it or the one after it, unless both edges were edited.
    fn error(self, landmarks: &[LineMove]) -> u64 {
        let next = landmarks.partition_point(|landmark| landmark.from < self.from);
        let neighbours = &landmarks[next.saturating_sub(1)..landmarks.len().min(next + 1)];
        let errors = neighbours
            .iter()
            .map(|landmark| landmark.shift().abs_diff(self.shift()));
        errors.min().unwrap_or(self.shift().unsigned_abs())
    }
}

/// For each file's name, the moves of its functions that are unique by name, in order.
type Landmarks<'a> = FxHashMap<&'a str, Vec<LineMove>>;

/// Makes groups of names that stand for one function. Every candidate is in exactly one.
pub fn matched(candidates: Both<Vec<Candidate>>) -> Vec<Both<Vec<NameId>>> {
    let by_name = grouped(candidates, |function| function.name);
    let landmarks = landmarks(&by_name);
    let mut groups = Vec::new();
    for namesakes in by_name.into_values() {
        let is_unique = namesakes.iter().all(|side| side.len() <= 1);
        // A run of format version 1 has added up its namesakes, so the other run's are added up too.
        let is_undeclared = namesakes
            .iter()
            .flatten()
            .any(|function| function.module.is_empty());
        if is_unique || is_undeclared {
            groups.push(namesakes.map(|side| side.iter().map(|function| function.id).collect()));
        } else {
            match_namesakes(namesakes, &landmarks, &mut groups);
        }
    }
    groups
}

fn grouped<'a, K: Ord>(
    candidates: Both<Vec<Candidate<'a>>>,
    key: impl Fn(&Candidate<'a>) -> K,
) -> BTreeMap<K, Both<Vec<Candidate<'a>>>> {
    let mut groups = BTreeMap::<K, Both<Vec<_>>>::new();
    for (side, functions) in candidates.into_iter().enumerate() {
        for function in functions {
            groups.entry(key(&function)).or_default()[side].push(function);
        }
    }
    groups
}

fn landmarks<'a>(by_name: &BTreeMap<&str, Both<Vec<Candidate<'a>>>>) -> Landmarks<'a> {
    let mut landmarks = Landmarks::default();
    for [before, after] in by_name.values() {
        // A Python module always starts at line 1, so that says nothing about an edit.
        if let ([old], [new]) = (&before[..], &after[..])
            && old.line > 1
            && file_name(old.file) == file_name(new.file)
        {
            landmarks
                .entry(file_name(old.file))
                .or_default()
                .push(LineMove::between(old, new));
        }
    }
    for moves in landmarks.values_mut() {
        moves.sort_unstable();
    }
    landmarks
}

/// Pairs functions of one name by ever weaker evidence of their files and binaries.
fn match_namesakes<'a>(
    mut unmatched: Both<Vec<Candidate<'a>>>,
    landmarks: &Landmarks,
    groups: &mut Vec<Both<Vec<NameId>>>,
) {
    let mut pair_by = |key: &dyn Fn(&Candidate<'a>) -> (&'a str, &'a str)| {
        for [mut before, mut after] in grouped(std::mem::take(&mut unmatched), key).into_values() {
            for pair in match_lines(&mut before, &mut after, landmarks) {
                groups.push(pair.map(|id| vec![id]));
            }
            unmatched[BEFORE].extend(before);
            unmatched[AFTER].extend(after);
        }
    };
    pair_by(&|function| (function.file, function.module));
    for depth in PATH_DEPTHS {
        pair_by(&|function| (path_tail(function.file, depth), file_name(function.module)));
    }
    for depth in PATH_DEPTHS {
        pair_by(&|function| (path_tail(function.file, depth), ""));
    }
    for removed in &unmatched[BEFORE] {
        groups.push([vec![removed.id], Vec::new()]);
    }
    for added in &unmatched[AFTER] {
        groups.push([Vec::new(), vec![added.id]]);
    }
}

/// Pairs namesakes of one file by their lines, and leaves those without a partner in the lists.
fn match_lines(
    before: &mut Vec<Candidate>,
    after: &mut Vec<Candidate>,
    landmarks: &Landmarks,
) -> Vec<Both<NameId>> {
    before.sort_by_key(|function| (function.line, function.module));
    after.sort_by_key(|function| (function.line, function.module));
    if before.is_empty() || after.is_empty() {
        return Vec::new();
    }
    let landmarks = landmarks
        .get(file_name(before[0].file))
        .map_or(&[][..], Vec::as_slice);
    let error = |old: &Candidate, new: &Candidate| LineMove::between(old, new).error(landmarks);

    let mut pairs = Vec::new();
    // A function that is seldom sampled may be in one run only, so the order alone can mislead.
    // Those that are just where they should be are therefore paired first.
    if !(landmarks.is_empty() && have_moved_together(before, after)) {
        before.retain(|old| {
            let exact = after.iter().position(|new| error(old, new) == 0);
            if let Some(index) = exact {
                pairs.push([old.id, after.remove(index).id]);
            }
            exact.is_none()
        });
    }
    if before.len() == after.len() {
        for (old, new) in before.drain(..).zip(after.drain(..)) {
            pairs.push([old.id, new.id]);
        }
    }
    // Each one on the side with fewer takes the nearest one of the other side.
    while !before.is_empty() && !after.is_empty() {
        let (old, new) = if before.len() < after.len() {
            let nearest = (0..after.len()).min_by_key(|new| error(&before[0], &after[*new]));
            (0, nearest.unwrap_or(0))
        } else {
            let nearest = (0..before.len()).min_by_key(|old| error(&before[*old], &after[0]));
            (nearest.unwrap_or(0), 0)
        };
        pairs.push([before.remove(old).id, after.remove(new).id]);
    }
    pairs
}

/// Whether the namesakes have kept their distances, as they do when lines are added above them all.
fn have_moved_together(before: &[Candidate], after: &[Candidate]) -> bool {
    let mut shifts = before
        .iter()
        .zip(after)
        .map(|(old, new)| LineMove::between(old, new).shift());
    let first = shifts.next();
    before.len() == after.len() && shifts.all(|shift| Some(shift) == first)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function is `NAME MODULE FILE LINE`. The result has the matched indexes, in order.
    fn pairs(before: &[&'static str], after: &[&'static str]) -> Vec<[u32; 2]> {
        let parse = |(id, text): (NameId, &&'static str)| {
            let [name, module, file, line] =
                text.split(' ').collect::<Vec<_>>().try_into().unwrap();
            Candidate {
                id,
                name,
                module,
                file,
                line: line.parse().unwrap(),
            }
        };
        let groups =
            matched([before, after].map(|side| NameId::enumerate(side).map(parse).collect()));
        let mut pairs = Vec::new();
        for [old, new] in groups {
            pairs.extend(
                old.iter()
                    .flat_map(|old| new.iter().map(|new| [old.0, new.0])),
            );
        }
        pairs.sort_unstable();
        pairs
    }

    #[test]
    fn statics_are_found_in_another_folder_and_executable() {
        let before = [
            "f /1/old /1/x/a.c 3",
            "f /1/old /1/y/a.c 3",
            "f /1/old /1/b.c 3",
            "g /1/old /1/b.c 9",
        ];
        let after = [
            "g /2/new /2/c.c 2",
            "f /2/new /2/b.c 5",
            "f /2/new /2/y/a.c 4",
            "f /2/new /2/x/a.c 7",
        ];
        assert_eq!(pairs(&before, &after), [[0, 3], [1, 2], [2, 1], [3, 0]]);
    }

    #[test]
    fn namesakes_in_one_file_are_found_when_one_moves_onto_the_line_of_another() {
        let before = ["f m m.py 10", "f m m.py 20"];
        assert_eq!(
            pairs(&before, &["f m m.py 20", "f m m.py 30"]),
            [[0, 0], [1, 1]]
        );
        let before = ["g m m.py 5", "f m m.py 10", "f m m.py 20", "f m m.py 40"];
        let after = ["g m m.py 15", "f m m.py 20", "f m m.py 30"];
        assert_eq!(pairs(&before, &after), [[0, 0], [1, 1], [2, 2]]);
    }

    #[test]
    fn a_namesake_that_one_run_has_not_sampled_displaces_no_other() {
        let found = pairs(
            &["f m m.py 10", "f m m.py 20"],
            &["f m m.py 20", "f m m.py 35"],
        );
        assert!(found.contains(&[1, 0]), "{found:?}");
        assert_eq!(
            pairs(&["f m a.c 3", "f m b.c 3"], &["f m b.c 3", "f m c.c 3"]),
            [[1, 0]]
        );
    }

    #[test]
    fn a_run_without_declarations_matches_all_namesakes_at_once() {
        assert_eq!(
            pairs(&["f   0"], &["f m a.c 3", "f m b.c 3"]),
            [[0, 0], [0, 1]]
        );
    }
}
