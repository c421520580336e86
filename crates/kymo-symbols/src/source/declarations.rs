//! Finds where DWARF says that a function is defined, and names the functions that it leaves vague.
//!
//! The file and line of its definition identify a function in reports. Every inlined or cloned copy
//! refers to one DWARF entry, its *origin*, so all copies get one answer. C++ needs more: a function
//! with internal linkage has no mangled name in DWARF, and GCC calls every lambda `operator()`.

use std::collections::HashMap;

use gimli::{AttributeValue, DwAt, UnitOffset};

use super::debug_info::{DebugInfo, Reader, Unit};
use crate::demangle::demangle;

/// How many references are followed in a row, since damaged information can refer to itself.
const MAX_REFERENCES: usize = 16;

/// The start of a function's definition. A build with line tables alone has neither field.
#[derive(Clone, Default)]
pub struct Declaration {
    pub file: Option<String>,
    pub line: u32,
}

/// What identifies a function, beyond the name that its entry has.
pub struct FunctionIdentity {
    pub declaration: Declaration,
    /// For C++ without a mangled name: the address of a copy that was not inlined. Its symbol has
    /// the full name.
    pub outlined_at: Option<u64>,
    /// For one of GCC's lambdas, which are all just `operator()`: what should precede that name.
    pub lambda_scope: Option<String>,
}

/// Identifies a unit or an entry by the address of its bytes, whichever file it is in.
type DwarfKey = usize;

/// One entry of the debug information (a DIE), such as a function or a class.
#[derive(Clone, Copy)]
struct Entry<'a> {
    unit: Unit<'a>,
    offset: UnitOffset,
}

impl<'a> Entry<'a> {
    fn key(self) -> DwarfKey {
        unit_key(self.unit) + self.offset.0
    }

    fn value(self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.unit.entry(self.offset).ok()?.attr_value(name)
    }

    fn number(self, name: DwAt) -> Option<u64> {
        self.value(name)?.udata_value()
    }

    fn text(self, name: DwAt) -> Option<String> {
        let text = self.unit.attr_string(self.value(name)?).ok()?;
        Some(text.to_string_lossy().into())
    }

    fn mangled_name(self) -> Option<String> {
        self.text(gimli::DW_AT_linkage_name)
            .or_else(|| self.text(gimli::DW_AT_MIPS_linkage_name))
    }

    /// The full path of the file in which the entry is declared.
    fn declared_file(self, info: &DebugInfo) -> Option<String> {
        let AttributeValue::FileIndex(index) = self.value(gimli::DW_AT_decl_file)? else {
            return None;
        };
        let unit = info.line_table_unit(self.unit)?;
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let mut path = std::path::PathBuf::new();
        if let Some(folder) = unit.comp_dir {
            path.push(&*folder.to_string_lossy());
        }
        // Folder 0 is that of the compilation.
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0);
        for piece in folder.into_iter().chain([file.path_name()]) {
            path.push(&*unit.attr_string(piece).ok()?.to_string_lossy());
        }
        Some(normalized(&path.to_string_lossy()))
    }

    /// Returns this entry and its origins: the abstract function that it is a copy of, and that
    /// function's prototype.
    fn with_origins(self, info: &'a DebugInfo) -> Vec<Self> {
        let origin = |entry: &Self| {
            let reference = entry
                .value(gimli::DW_AT_abstract_origin)
                .or_else(|| entry.value(gimli::DW_AT_specification))?;
            let (unit, offset) = info.follow(entry.unit, reference)?;
            Some(Self { unit, offset })
        };
        std::iter::successors(Some(self), origin)
            .take(MAX_REFERENCES)
            .collect()
    }
}

fn unit_key(unit: Unit) -> DwarfKey {
    use gimli::Section;
    unit.dwarf.debug_info.reader().slice().as_ptr() as usize + unit.header.offset().0
}

/// Removes `.` and `..`, as sources in different folders spell the path of one header differently.
fn normalized(path: &str) -> String {
    let mut pieces = Vec::new();
    for piece in path.split('/').filter(|piece| !["", "."].contains(piece)) {
        if piece == ".." && pieces.last().is_some_and(|last| *last != "..") {
            pieces.pop();
        } else {
            pieces.push(piece);
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", pieces.join("/"))
}

/// Finds the declarations of one binary's functions, and caches what is slow to find.
#[derive(Default)]
pub struct Declarations {
    /// The first declaration that was seen for each external mangled name. Units can disagree about
    /// where a template or an implicit method is declared, but an external name is one function.
    external: HashMap<String, Declaration>,
    /// The index of each unit of C++ that has needed one.
    units: HashMap<DwarfKey, UnitIndex>,
}

impl Declarations {
    /// Describes the function whose entry, or inlined copy's entry, is at `offset`.
    pub fn identify(
        &mut self,
        info: &DebugInfo,
        unit: Unit,
        offset: UnitOffset,
        is_cpp: bool,
    ) -> FunctionIdentity {
        let entries = Entry { unit, offset }.with_origins(info);
        let mut function = FunctionIdentity {
            declaration: declaration_of(info, &entries),
            outlined_at: None,
            lambda_scope: None,
        };
        if let Some(name) = entries.iter().find_map(|entry| entry.mangled_name()) {
            let is_external = entries
                .iter()
                .any(|entry| entry.value(gimli::DW_AT_external).is_some());
            if is_external && function.declaration.line > 0 {
                function.declaration = self
                    .external
                    .entry(name)
                    .or_insert(function.declaration)
                    .clone();
            }
        } else if is_cpp && let Some(&origin) = entries.last() {
            function.outlined_at = self.index(info, unit).outlined.get(&origin.key()).copied();
            if let Some(lambda) = self.index(info, origin.unit).lambdas.get(&origin.offset) {
                let class = Entry {
                    offset: lambda.class,
                    ..origin
                };
                function.declaration = declaration_of(info, &[class]);
                function.lambda_scope = self.lambda_scope(info, origin, MAX_REFERENCES);
            }
        }
        function
    }

    fn index(&mut self, info: &DebugInfo, unit: Unit) -> &UnitIndex {
        let read = || UnitIndex::read(info, unit).unwrap_or_default();
        self.units.entry(unit_key(unit)).or_insert_with(read)
    }

    /// The scope of a lambda's call `operator`, such as `parse()::{lambda#2}::`. Lambdas may nest
    /// `depth` deep.
    fn lambda_scope(&mut self, info: &DebugInfo, operator: Entry, depth: usize) -> Option<String> {
        let lambda = *self
            .index(info, operator.unit)
            .lambdas
            .get(&operator.offset)?;
        let enclosing_function = Entry {
            offset: lambda.function?,
            ..operator
        };
        let outer = enclosing_function.with_origins(info);
        let outer_name = match outer.iter().find_map(|entry| entry.mangled_name()) {
            Some(name) => demangle(&name),
            None => {
                let scope = self.lambda_scope(info, *outer.last()?, depth.checked_sub(1)?);
                let name = outer
                    .iter()
                    .find_map(|entry| entry.text(gimli::DW_AT_name))?;
                scope.unwrap_or_default() + &name
            }
        };
        Some(format!("{outer_name}::{{lambda#{}}}::", lambda.number))
    }
}

/// Reads a declaration from an entry and its origins. A definition gives only what differs from
/// its prototype, so each field is the first that is found.
fn declaration_of(info: &DebugInfo, entries: &[Entry]) -> Declaration {
    let line = entries
        .iter()
        .find_map(|entry| entry.number(gimli::DW_AT_decl_line));
    Declaration {
        file: entries.iter().find_map(|entry| entry.declared_file(info)),
        line: line.and_then(|line| line.try_into().ok()).unwrap_or(0),
    }
}

/// What only a pass over a unit of C++ can tell about its functions.
#[derive(Default)]
struct UnitIndex {
    /// The address of an out-of-line copy, by the function's last origin.
    outlined: HashMap<DwarfKey, u64>,
    /// The lambdas, by the entry of their call operator.
    lambdas: HashMap<UnitOffset, Lambda>,
}

#[derive(Clone, Copy)]
struct Lambda {
    /// The lambda's unnamed class, which has its place in the source.
    class: UnitOffset,
    /// The function that the lambda is written in.
    function: Option<UnitOffset>,
    /// The lambda's position among those of that function, from 1.
    number: usize,
}

/// What surrounds the children of an entry, during the pass over a unit.
#[derive(Clone, Copy, Default)]
struct Scope {
    /// The entry itself, if it is a class without a name.
    unnamed_class: Option<UnitOffset>,
    /// The innermost function.
    function: Option<UnitOffset>,
}

impl UnitIndex {
    fn read(info: &DebugInfo, unit: Unit) -> gimli::Result<Self> {
        let mut index = Self::default();
        let mut scopes = Vec::<Scope>::new();
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let entry = Entry {
                unit,
                offset: entries.next_offset(),
            };
            let Some(layout) = entries.read_abbreviation()? else {
                // A null entry ends a list of children.
                scopes.pop();
                continue;
            };
            entries.skip_attributes(layout.attributes())?;
            let has = |name| layout.attributes().iter().any(|field| field.name() == name);
            let parent = scopes.last().copied().unwrap_or_default();
            let mut scope = Scope {
                unnamed_class: None,
                ..parent
            };
            match layout.tag() {
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type
                    if !has(gimli::DW_AT_name) =>
                {
                    scope.unnamed_class = Some(entry.offset);
                }
                gimli::DW_TAG_subprogram => {
                    scope.function = Some(entry.offset);
                    if has(gimli::DW_AT_low_pc) || has(gimli::DW_AT_ranges) {
                        index.add_outlined(info, entry);
                    }
                    if let Some(class) = parent.unnamed_class
                        && entry
                            .text(gimli::DW_AT_name)
                            .is_some_and(|name| name.starts_with("operator()"))
                    {
                        let lambda = Lambda {
                            class,
                            function: parent.function,
                            number: 0,
                        };
                        index.lambdas.insert(entry.offset, lambda);
                    }
                }
                _ => {}
            }
            if layout.has_children() {
                scopes.push(scope);
            }
        }
        index.number_lambdas(unit);
        Ok(index)
    }

    /// Notes the address of a function that has code of its own.
    fn add_outlined(&mut self, info: &DebugInfo, copy: Entry) {
        if let Ok(entry) = copy.unit.entry(copy.offset)
            && let Ok(mut ranges) = copy.unit.die_ranges(&entry)
            && let Ok(Some(first)) = ranges.next()
            // A copy that the linker has discarded starts at zero.
            && first.begin != 0
            && let Some(origin) = copy.with_origins(info).last()
        {
            self.outlined.entry(origin.key()).or_insert(first.begin);
        }
    }

    /// Numbers each function's lambdas in the order of the source.
    fn number_lambdas(&mut self, unit: Unit) {
        let mut lambdas = Vec::from_iter(self.lambdas.values_mut());
        lambdas.sort_by_cached_key(|lambda| {
            let class = Entry {
                unit,
                offset: lambda.class,
            };
            let line = class.number(gimli::DW_AT_decl_line);
            let column = class.number(gimli::DW_AT_decl_column);
            (lambda.function, line, column, lambda.class)
        });
        for siblings in lambdas.chunk_by_mut(|a, b| a.function == b.function) {
            // A generic lambda has an operator for each type that it is called with.
            for (index, operators) in siblings.chunk_by_mut(|a, b| a.class == b.class).enumerate() {
                for lambda in operators {
                    lambda.number = index + 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_spelling_of_a_path_has_one_normal_form() {
        for (path, normal) in [
            ("/src/a/../include/./x.h", "/src/include/x.h"),
            ("./nptl/../sysdeps//x.h", "sysdeps/x.h"),
            ("../../x.h", "../../x.h"),
        ] {
            assert_eq!(super::normalized(path), normal);
        }
    }
}
