//! The names of regions, kernels and functions, and the labels that tell namesakes apart.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Category, NameId, varint};

/// The demangled name of a region, kernel, copy or function, or any other text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// Where it comes from.
    pub category: Category,
    /// What is shown. Where two functions have one name, it ends in a label such as ` [grid.c]`.
    pub text: String,
    /// For a function, where it is defined. Runs of format version 1 do not say.
    pub declaration: Option<Declaration>,
    label_bytes: usize,
}

/// What makes a function one of its own, beside its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Declaration {
    /// The path of its binary, or for Python of its source file.
    pub module: NameId,
    /// The source file that defines it.
    pub file: Option<NameId>,
    /// The first line of its definition, or zero.
    pub line: u32,
    /// The function's address in the binary while its file and line have not been looked up, and
    /// else zero.
    pub address: u64,
}

impl Name {
    /// A name that is nothing but its text.
    pub fn new(category: Category, text: String) -> Self {
        Self {
            category,
            text,
            declaration: None,
            label_bytes: 0,
        }
    }

    /// The name of a function.
    pub fn declared(category: Category, text: String, declaration: Declaration) -> Self {
        Self {
            declaration: Some(declaration),
            ..Self::new(category, text)
        }
    }

    /// The text without its label.
    pub fn plain(&self) -> &str {
        &self.text[..self.text.len() - self.label_bytes]
    }

    /// Replaces the text before the label.
    pub fn rename(&mut self, plain: &str) {
        self.text
            .replace_range(..self.text.len() - self.label_bytes, plain);
    }

    /// Whether it stands for something other than a function of the program, as `[kernel]` does.
    pub fn is_marker(&self) -> bool {
        matches!(self.category, Category::Symbol | Category::Host)
            && self.declaration.is_none()
            && self.text.starts_with('[')
            && self.text.ends_with(']')
    }
}

impl Declaration {
    pub(crate) fn numbers(self) -> [u64; 4] {
        [
            self.module.into(),
            varint::optional(self.file),
            self.line.into(),
            self.address,
        ]
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            module: NameId(varint::take_u32(bytes)?),
            file: varint::take_optional(bytes)?.map(NameId),
            line: varint::take_u32(bytes)?,
            address: varint::take(bytes)?,
        })
    }
}

/// The last `count` components of a path.
pub fn path_tail(path: &str, count: usize) -> &str {
    match path.rmatch_indices('/').nth(count - 1) {
        Some((slash, _)) => &path[slash + 1..],
        None => path,
    }
}

/// Labels each function that shares its name with another. `is_used` says which names events can
/// have.
pub(crate) fn label_namesakes(names: &mut [Name], is_used: &[bool]) {
    let mut groups = FxHashMap::<_, Vec<(usize, Declaration)>>::default();
    for (index, name) in names
        .iter()
        .enumerate()
        .filter(|(index, _)| is_used[*index])
    {
        if let Some(declaration) = name.declaration {
            groups
                .entry((name.category, name.plain()))
                .or_default()
                .push((index, declaration));
        }
    }
    let mut labels = Vec::new();
    for group in groups.into_values().filter(|group| group.len() > 1) {
        let (indexes, declarations): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        labels.extend(
            indexes
                .into_iter()
                .zip(shortest_labels(&declarations, names)),
        );
    }
    for (index, label) in labels {
        let suffix = format!(" [{label}]");
        names[index].label_bytes = suffix.len();
        names[index].text += &suffix;
    }
}

/// For functions of one name: the file of each, with its line and its binary only where they are
/// needed.
fn shortest_labels(group: &[Declaration], names: &[Name]) -> Vec<String> {
    let files = shortest_paths(group.iter().filter_map(|function| function.file), names);
    let modules = shortest_paths(group.iter().map(|function| function.module), names);
    let mut lines_in_file = FxHashMap::<_, FxHashSet<u32>>::default();
    let mut copies_of_line = FxHashMap::<_, usize>::default();
    let mut unplaced_in_module = FxHashMap::<_, usize>::default();
    for function in group {
        lines_in_file
            .entry(function.file)
            .or_default()
            .insert(function.line);
        *copies_of_line
            .entry((function.file, function.line))
            .or_default() += 1;
        *unplaced_in_module.entry(function.module).or_default() +=
            usize::from(function.file.is_none());
    }

    let label = |function: &Declaration| {
        let module = modules[&function.module];
        let Some(file) = function.file else {
            return match (
                unplaced_in_module[&function.module],
                function.address,
                function.line,
            ) {
                (2.., address @ 1.., _) => format!("{module}+{address:#x}"),
                (2.., _, line @ 1..) => format!("{module}, line {line}"),
                _ => module.to_owned(),
            };
        };
        let mut label = files[&file].to_owned();
        if lines_in_file[&function.file].len() > 1 && function.line > 0 {
            label += &format!(":{}", function.line);
        }
        if copies_of_line[&(function.file, function.line)] > 1 {
            label += &format!(" in {module}");
        }
        label
    };
    group.iter().map(label).collect()
}

/// For each path, the fewest last components that no other one ends in.
fn shortest_paths(ids: impl Iterator<Item = NameId>, names: &[Name]) -> FxHashMap<NameId, &str> {
    let mut ambiguous = Vec::from_iter(FxHashSet::from_iter(ids));
    let (mut shortest, mut count) = (FxHashMap::default(), 0);
    while !ambiguous.is_empty() {
        count += 1;
        let mut sharers = FxHashMap::<_, usize>::default();
        for id in &ambiguous {
            *sharers
                .entry(path_tail(&names[id.index()].text, count))
                .or_default() += 1;
        }
        ambiguous.retain(|id| {
            let path = &names[id.index()].text;
            let tail = path_tail(path, count);
            shortest.insert(*id, tail);
            // Every Python package has an `__init__.py`, so that name alone says nothing.
            (sharers[tail] > 1 || tail == "__init__.py") && tail.len() < path.len()
        });
    }
    shortest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is shown for functions called `f` with these modules, files and lines.
    fn labelled(places: &[(&str, &str, u32)]) -> Vec<String> {
        let mut names = Vec::<Name>::new();
        let mut path_id = |path: &str| {
            let known = names.iter().position(|name| name.text == path);
            NameId::from_index(known.unwrap_or_else(|| {
                names.push(Name::new(Category::Symbol, path.into()));
                names.len() - 1
            }))
        };
        let mut functions = Vec::new();
        for &(module, file, line) in places {
            let (module, file) = (path_id(module), (!file.is_empty()).then(|| path_id(file)));
            let declaration = Declaration {
                module,
                file,
                line,
                address: 0,
            };
            functions.push(Name::declared(Category::Symbol, "f".into(), declaration));
        }
        let first = names.len();
        names.extend(functions);
        let is_used = vec![true; names.len()];
        label_namesakes(&mut names, &is_used);
        assert!(names[first..].iter().all(|name| name.plain() == "f"));
        names.drain(first..).map(|name| name.text).collect()
    }

    #[test]
    fn a_label_says_no_more_than_is_needed() {
        assert_eq!(labelled(&[("/app", "/s/a.c", 3)]), ["f"]);
        assert_eq!(
            labelled(&[("/app", "/s/a.c", 3), ("/app", "/s/b.c", 9)]),
            ["f [a.c]", "f [b.c]"]
        );
        assert_eq!(
            labelled(&[
                ("/app", "/s/a.c", 3),
                ("/app", "/s/a.c", 9),
                ("/app", "/s/b.c", 9)
            ]),
            ["f [a.c:3]", "f [a.c:9]", "f [b.c]"]
        );
        assert_eq!(
            labelled(&[
                ("/app", "/s/x/a.c", 3),
                ("/app", "/s/y/a.c", 3),
                ("/app", "a.c", 3)
            ]),
            ["f [x/a.c]", "f [y/a.c]", "f [a.c]"]
        );
        assert_eq!(
            labelled(&[
                ("/b/app", "/s/a.h", 3),
                ("/b/lib.so", "/s/a.h", 3),
                ("/b/as", "", 0)
            ]),
            ["f [a.h in app]", "f [a.h in lib.so]", "f [as]"]
        );
    }
}
