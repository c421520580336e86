//! Finds the same function in two runs.
//!
//! Two builds seldom agree on everything: they lie in different folders, an edit shifts lines, and
//! the executable may have another name. So a name that is unique decides alone. Among namesakes the
//! surest evidence is tried first: whole paths, then ever shorter ends of them, and last the lines.

use std::collections::BTreeMap;

use kymo_store::{NameId, Run, file_name, path_tail};
use rustc_hash::FxHashMap;

/// How many of a path's last components are compared, in the order in which that is tried.
const PATH_DEPTHS: [usize; 7] = [usize::MAX, 6, 5, 4, 3, 2, 1];

/// One function of one run.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub id: NameId,
    pub name: &'a str,
    /// Empty if the run does not say where its functions are.
    pub module: &'a str,
    /// Empty if it is not known.
    pub file: &'a str,
    pub line: u32,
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

/// Something of the earlier run and of the later one.
type Both<T> = [T; 2];
/// By file name: the lines, before and after, of the functions that are unique by name. In order.
type Landmarks<'a> = FxHashMap<&'a str, Vec<Both<u32>>>;

/// Groups of names that stand for one function. Every candidate is in exactly one.
pub fn matched(candidates: Both<Vec<Candidate>>) -> Vec<Both<Vec<NameId>>> {
    let by_name = grouped(candidates, |function| function.name);
    let mut landmarks = Landmarks::default();
    for [before, after] in by_name.values() {
        // A Python module always starts at line 1, so that says nothing about an edit.
        if let ([before], [after]) = (&before[..], &after[..])
            && before.line > 1
            && file_name(before.file) == file_name(after.file)
        {
            landmarks
                .entry(file_name(before.file))
                .or_default()
                .push([before.line, after.line]);
        }
    }
    landmarks
        .values_mut()
        .for_each(|lines| lines.sort_unstable());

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

fn match_namesakes<'a>(
    mut unmatched: Both<Vec<Candidate<'a>>>,
    landmarks: &Landmarks,
    groups: &mut Vec<Both<Vec<NameId>>>,
) {
    let mut try_key = |key: &dyn Fn(&Candidate<'a>) -> [&'a str; 2]| {
        for (_, mut bucket) in grouped(std::mem::take(&mut unmatched), key) {
            for pair in match_lines(&mut bucket, landmarks) {
                groups.push(pair.map(|id| vec![id]));
            }
            for (rest, side) in unmatched.iter_mut().zip(bucket) {
                rest.extend(side);
            }
        }
    };
    try_key(&|function| [function.file, function.module]);
    for depth in PATH_DEPTHS {
        try_key(&|function| [path_tail(function.file, depth), file_name(function.module)]);
    }
    for depth in PATH_DEPTHS {
        try_key(&|function| [path_tail(function.file, depth), ""]);
    }
    let [before, after] = unmatched;
    groups.extend(
        before
            .iter()
            .map(|function| [vec![function.id], Vec::new()]),
    );
    groups.extend(after.iter().map(|function| [Vec::new(), vec![function.id]]));
}

/// Pairs namesakes of one file, and leaves those without a partner in `bucket`.
fn match_lines(bucket: &mut Both<Vec<Candidate>>, landmarks: &Landmarks) -> Vec<Both<NameId>> {
    let [before, after] = bucket;
    before.sort_by_key(|function| (function.line, function.module));
    after.sort_by_key(|function| (function.line, function.module));
    let Some(first) = before.first().filter(|_| !after.is_empty()) else {
        return Vec::new();
    };
    let landmarks = landmarks
        .get(file_name(first.file))
        .map_or(&[][..], Vec::as_slice);
    let shift = |from: u32, to: u32| i64::from(to) - i64::from(from);

    // Without landmarks, namesakes that keep their distances have been shifted together.
    let common_shift = shift(before[0].line, after[0].line);
    let have_moved_together = landmarks.is_empty()
        && before.len() == after.len()
        && before
            .iter()
            .zip(&*after)
            .all(|(old, new)| shift(old.line, new.line) == common_shift);
    // A function has moved as far as the landmark before it or the one after it, unless both edges were edited.
    let distance = |old: &Candidate, new: &Candidate| {
        let next = landmarks.partition_point(|lines| lines[0] < old.line);
        let neighbours = &landmarks[next.saturating_sub(1)..landmarks.len().min(next + 1)];
        let errors = neighbours
            .iter()
            .map(|&[from, to]| shift(from, to).abs_diff(shift(old.line, new.line)));
        errors.min().unwrap_or(old.line.abs_diff(new.line).into())
    };

    let mut pairs = Vec::new();
    if !have_moved_together {
        // A function that is seldom sampled may be in one run only, so the order alone can mislead.
        before.retain(|old| {
            let exact = after.iter().position(|new| distance(old, new) == 0);
            pairs.extend(exact.map(|index| [old.id, after.remove(index).id]));
            exact.is_none()
        });
    }
    if before.len() == after.len() {
        pairs.extend(
            before
                .drain(..)
                .zip(after.drain(..))
                .map(|(old, new)| [old.id, new.id]),
        );
    }
    // Each one on the side with fewer takes the nearest one of the other side.
    while !before.is_empty() && !after.is_empty() {
        let (old, new) = if before.len() < after.len() {
            let nearest = (0..after.len()).min_by_key(|new| distance(&before[0], &after[*new]));
            (0, nearest.unwrap_or(0))
        } else {
            let nearest = (0..before.len()).min_by_key(|old| distance(&before[*old], &after[0]));
            (nearest.unwrap_or(0), 0)
        };
        pairs.push([before.remove(old).id, after.remove(new).id]);
    }
    pairs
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
