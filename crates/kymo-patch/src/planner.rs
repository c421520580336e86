//! Puts each function of a binary before the selection, and plans those that it accepts.

use std::cell::{LazyCell, OnceCell};
use std::sync::Arc;

use kymo_symbols::{Binary, CodeFile, SourceIndex, UnwindTables, demangle};

use crate::arch::{Body, Callees, Draft, Survey, listing};
use crate::pattern::without_parameters;
use crate::plan::{self, Function, Plan, Status};
use crate::selection::{ByName, Choice, Facts, Label, Selection, any};
use crate::units::{Code, Role, Unit};
use crate::{Refusal, file_name, parallel};

/// The names of the functions that a binary has or imports.
pub fn function_names(file: &CodeFile) -> Vec<String> {
    let Ok(binary) = Binary::parse(file.bytes()) else {
        return Vec::new();
    };
    let own = binary
        .code_symbols()
        .into_iter()
        .filter(|it| it.is_function)
        .map(|it| it.name);
    own.chain(binary.imports().map(|(_, name)| name))
        .map(demangle)
        .collect()
}

/// A binary to plan for.
pub struct Subject {
    /// Its contents.
    pub file: Arc<CodeFile>,
    path: String,
    source: OnceCell<SourceIndex>,
}

/// What became of one function or loop.
pub struct Verdict {
    /// In the file.
    pub address: u64,
    /// With its split-off parts. A loop has none.
    pub bytes_and_instructions: Option<[u64; 2]>,
    /// With its label.
    pub name: String,
    /// Why it is selected, or why it is not.
    pub choice: Choice,
    /// How well it is traced, if it is selected.
    pub status: Option<Status>,
}

impl Subject {
    /// # Safety
    /// As for [`CodeFile::map`], as files of debug information may be mapped.
    pub unsafe fn new(file: Arc<CodeFile>) -> Self {
        Self {
            path: file.path().to_string_lossy().into(),
            file,
            source: OnceCell::new(),
        }
    }

    /// Its files and lines, which are read on first use.
    pub fn source(&self) -> &SourceIndex {
        self.source.get_or_init(|| {
            // SAFETY: promised to `new`.
            let mut source = unsafe { SourceIndex::open(self.file.clone()) };
            source.load_dwarf();
            source
        })
    }

    /// The plan for what `selection` accepts.
    pub fn plan(&self, selection: &Selection) -> Result<Plan, Refusal> {
        Ok(self.examine(selection, false)?.0)
    }

    /// The same, with the verdict on every function.
    pub fn simulate(&self, selection: &Selection) -> Result<Vec<Verdict>, Refusal> {
        Ok(self.examine(selection, true)?.1)
    }

    /// The instructions of each of `functions`, without those of its split-off parts.
    pub fn instructions(&self, functions: &[Verdict]) -> Result<Vec<Vec<String>>, Refusal> {
        let binary = self.binary()?;
        let tables = UnwindTables::read(&binary);
        let code = Code::divide(&binary, &tables)?;
        let lines = |it: &Verdict| {
            let range = code.units[code.unit_at(it.address)?].code.clone();
            it.bytes_and_instructions
                .map(|_| listing(code.bytes(range.clone()), range.start))
        };
        Ok(functions
            .iter()
            .map(|it| lines(it).unwrap_or_default())
            .collect())
    }

    /// Its headers, unless they show that it cannot be patched.
    pub fn binary(&self) -> Result<Binary<'_>, Refusal> {
        let binary = Binary::parse(self.file.bytes())?;
        let is_go = [".gopclntab", ".go.buildinfo"]
            .iter()
            .any(|it| binary.section(it).is_some());
        let refusals = [
            (!binary.is_linked(), Refusal::NotLinked),
            (is_go, Refusal::Go),
            (binary.is_static(), Refusal::Static),
        ];
        refusals
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(binary), |(_, it)| Err(it))
    }

    fn examine(
        &self,
        selection: &Selection,
        lists_all: bool,
    ) -> Result<(Plan, Vec<Verdict>), Refusal> {
        let binary = self.binary()?;
        let tables = UnwindTables::read(&binary);
        let mut code = Code::divide(&binary, &tables)?;
        let by_name = self.judge_names(&code.units, selection);
        let is_wanted = |index: usize| {
            by_name[index].is_some_and(|it| lists_all || !matches!(it, ByName::Settled(Err(_))))
        };
        let wanted: Vec<_> = (0..by_name.len()).map(is_wanted).collect();
        if !wanted.contains(&true) {
            return Ok(Default::default());
        }
        let survey = Survey::of(&mut code, &wanted);
        let callees = (!selection.callees.is_empty()).then(|| {
            Callees::find(&code, |symbol| {
                let name = LazyCell::new(|| demangle(symbol));
                any(&selection.callees, |it| {
                    it.may_match_symbol(symbol) && it.matches_function(&name)
                })
            })
        });
        let (mut draft, mut judged) = (Draft::new(&code, &survey, selection), Vec::new());
        for (index, unit) in code.units.iter().enumerate() {
            let is_candidate = wanted[index] && unit.role == Role::Function;
            let Some(by_name) = by_name[index].filter(|_| is_candidate) else {
                continue;
            };
            let body = Body::decode(&code, &survey, index);
            let facts = Examined {
                unit,
                body: body.as_ref().ok(),
                draft: &draft,
                callees: callees.as_ref(),
            };
            let choice = match by_name {
                ByName::Settled(choice) => choice,
                ByName::Open(otherwise) => selection.by_code(otherwise, &facts),
            };
            let size = lists_all.then(|| [facts.bytes(), facts.instructions()]);
            let first = draft.functions.len();
            if choice.is_ok() {
                draft.add(index, body, |address| self.label(selection.label, address));
            }
            judged.extend(size.map(|size| (unit, size, choice, first..draft.functions.len())));
        }
        let mut plan = draft.finish();
        if selection.labels_results {
            self.label_results(&mut plan.functions);
        }
        let verdicts = judged.into_iter().flat_map(|(unit, size, choice, added)| {
            self.verdicts(unit, size, choice, &plan.functions[added])
        });
        let verdicts = verdicts.collect();
        Ok((plan, verdicts))
    }

    /// `None` for a unit that is no function.
    fn judge_names(&self, units: &[Unit], selection: &Selection) -> Vec<Option<ByName>> {
        let source_file = |unit: &Unit| Some(self.source().place(unit.code.start)?.0);
        let files: Vec<_> = units
            .iter()
            .filter(|_| selection.needs_source_files())
            .map(source_file)
            .collect();
        let path = &self.path;
        let judge = |index: usize| {
            let (unit, file) = (&units[index], files.get(index).copied().flatten());
            let name = || plan::name(path, unit.code.start, unit.symbol);
            (unit.role == Role::Function)
                .then(|| selection.by_name(unit.symbol, name, &[path, file.unwrap_or(path)]))
        };
        parallel::shares(units.len(), |share| share.map(judge).collect::<Vec<_>>()).concat()
    }

    /// Without debug information, it names the binary.
    fn label(&self, label: Option<Label>, address: u64) -> String {
        match label.map(|label| (label, self.source().place(address))) {
            None => String::new(),
            Some((_, None)) => format!(" [{}]", file_name(&self.path)),
            Some((Label::File, Some((file, _)))) => format!(" [{}]", file_name(file)),
            Some((Label::Line, Some((file, line)))) => format!(" [{}:{line}]", file_name(file)),
        }
    }

    fn label_results(&self, functions: &mut [Function]) {
        let types = self.source().result_types();
        for it in functions {
            // The symbol of a C++ template has that type already.
            let is_template = without_parameters(&it.plain_name(&self.path)).ends_with('>');
            if let Some(result) = types.get(&it.address).filter(|_| !is_template) {
                it.prefix = format!("{result} ");
            }
        }
    }

    fn verdicts(
        &self,
        unit: &Unit,
        size: [u64; 2],
        choice: Choice,
        added: &[Function],
    ) -> Vec<Verdict> {
        let address = unit.code.start;
        if added.is_empty() {
            let name = plan::name(&self.path, address, unit.symbol);
            return vec![Verdict {
                address,
                bytes_and_instructions: Some(size),
                name,
                choice,
                status: None,
            }];
        }
        let verdict = |it: &Function| Verdict {
            address,
            bytes_and_instructions: (!it.is_loop).then_some(size),
            name: it.name(&self.path),
            choice: if it.is_loop {
                Ok("its function is selected")
            } else {
                choice
            },
            status: Some(it.status.clone()),
        };
        added.iter().map(verdict).collect()
    }
}

/// A function whose body could not be decoded counts as straight code without calls.
struct Examined<'a> {
    unit: &'a Unit<'a>,
    body: Option<&'a Body<'a>>,
    draft: &'a Draft<'a>,
    callees: Option<&'a Callees>,
}

impl Facts for Examined<'_> {
    fn instructions(&self) -> u64 {
        self.body.map_or(0, |body| {
            body.lines.iter().filter(|it| !it.is_dead).count() as u64
        })
    }

    fn bytes(&self) -> u64 {
        self.body
            .map_or(self.unit.code.end - self.unit.code.start, Body::bytes)
    }

    fn has_loop(&self) -> bool {
        self.body
            .is_some_and(|body| !self.draft.loops(body).is_empty())
    }

    fn calls_any(&self) -> bool {
        self.body
            .zip(self.callees)
            .is_some_and(|(body, callees)| body.lines.iter().any(|line| callees.is_called_by(line)))
    }
}
