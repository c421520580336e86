//! The entry point of planning: judges each function of a binary by the user's selection, and plans
//! the patches for those that it accepts.
//!
//! Names are judged first, since that is cheap, and most libraries then need no decoding at all.

use std::cell::{LazyCell, OnceCell};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use kymo_symbols::{Binary, CodeFile, SourceIndex, UnwindTables, demangle};

use crate::arch::{self, Body, Callees, Survey};
use crate::draft::Draft;
use crate::functions::{PlannedFunction, TraceStatus};
use crate::names::{file_name, function_name, without_parameters};
use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::selection::{Choice, CodeFacts, Label, NameVerdict, Selection, any_matches};
use crate::units::{CodeMap, Role, Unit};
use crate::{embedded, parallel};

/// A binary has one of these sections if it holds Go code.
const GO_SECTIONS: [&str; 2] = [".gopclntab", ".go.buildinfo"];

/// A binary to plan patches for.
pub struct PatchTarget {
    /// The binary's contents.
    pub file: Arc<CodeFile>,
    path: String,
    source: OnceCell<SourceIndex>,
}

/// What a selection does with one function or loop, as `--simulate` lists it.
pub struct Verdict {
    /// The function's address in the file.
    pub address: u64,
    /// The function's size. A loop has none.
    pub size: Option<CodeSize>,
    /// The name under which it would be recorded.
    pub name: String,
    /// Why it is selected, or why it is not.
    pub choice: Choice,
    /// How well it is traced, if it is selected.
    pub status: Option<TraceStatus>,
}

/// The size of a function, with the parts that the compiler has split off.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct CodeSize {
    pub bytes: u64,
    pub instructions: u64,
}

/// What planning is done for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Patching,
    /// A verdict on every function is wanted, so rejected ones are decoded too.
    Listing,
}

/// A plan, with the verdicts if it was made for listing.
#[derive(Default)]
struct Outcome {
    plan: Plan,
    verdicts: Vec<Verdict>,
}

/// A function that has been judged, and whose status is known only once the plan is complete.
struct Judged<'a> {
    unit: &'a Unit<'a>,
    size: CodeSize,
    choice: Choice,
    /// The indexes of the function and its loops in the plan. Empty if it was rejected.
    planned: Range<usize>,
}

impl PatchTarget {
    /// Takes `file` as the binary to plan for.
    ///
    /// # Safety
    /// As for [`CodeFile::map`], as files of debug information may be mapped.
    pub unsafe fn new(file: Arc<CodeFile>) -> Self {
        Self {
            path: file.path().to_string_lossy().into(),
            file,
            source: OnceCell::new(),
        }
    }

    /// The binary's source files and lines, which are read on first use.
    pub fn source(&self) -> &SourceIndex {
        self.source.get_or_init(|| {
            // SAFETY: promised to `new`.
            let mut source = unsafe { SourceIndex::open(self.file.clone()) };
            source.load_dwarf();
            source
        })
    }

    /// Parses the binary's headers, and refuses it if they show that it cannot be patched.
    pub fn binary(&self) -> Result<Binary<'_>, Refusal> {
        let binary = Binary::parse(self.file.bytes())?;
        if !binary.is_linked() {
            return Err(Refusal::NotLinked);
        }
        if GO_SECTIONS
            .iter()
            .any(|name| binary.section(name).is_some())
        {
            return Err(Refusal::Go);
        }
        if binary.is_static() {
            return Err(Refusal::Static);
        }
        Ok(binary)
    }

    /// Plans the patches for the functions that `selection` accepts.
    pub fn plan(&self, selection: &Selection) -> Result<Plan, Refusal> {
        Ok(self.examine(selection, Purpose::Patching)?.plan)
    }

    /// Says of every function what `selection` would do with it.
    pub fn simulate(&self, selection: &Selection) -> Result<Vec<Verdict>, Refusal> {
        Ok(self.examine(selection, Purpose::Listing)?.verdicts)
    }

    /// Disassembles each of `functions`, without its split-off parts. A loop gets no lines.
    pub fn instructions(&self, functions: &[Verdict]) -> Result<Vec<Vec<String>>, Refusal> {
        let binary = self.binary()?;
        let tables = UnwindTables::read(&binary);
        let code = CodeMap::divide(&binary, &tables)?;
        let disassemble = |function: &Verdict| match code.unit_at(function.address) {
            Some(unit) if function.size.is_some() => {
                let addresses = &code.units[unit].code;
                arch::listing(code.bytes(addresses.clone()), addresses.start)
            }
            _ => Vec::new(),
        };
        Ok(functions.iter().map(disassemble).collect())
    }

    /// Whether `kymo instrument` has written this file.
    pub fn is_instrumented(&self) -> bool {
        embedded::is_instrumented(self.file.bytes())
    }

    /// The selection that an instrumented file carries, and the bytes that follow it there.
    pub fn carried_selection(&self) -> Result<(Selection, &[u8]), Refusal> {
        embedded::read_selection(&self.binary()?).ok_or(Refusal::DamagedPlan)
    }

    /// The plan of an instrumented file. It is made anew if another version of Kymo wrote the file.
    pub fn carried_plan(&self) -> Result<Plan, Refusal> {
        let (selection, rest) = self.carried_selection()?;
        match embedded::read_plan(rest) {
            Some(plan) => Ok(plan),
            None => self.plan(&selection),
        }
    }

    /// Writes an instrumented copy of the binary, which carries `selection` and the `plan` for it.
    pub fn write_with(
        &self,
        selection: &Selection,
        plan: &Plan,
        out: &mut impl Write,
    ) -> io::Result<()> {
        embedded::write(self.file.bytes(), selection, plan, out)
    }

    fn examine(&self, selection: &Selection, purpose: Purpose) -> Result<Outcome, Refusal> {
        let binary = self.binary()?;
        let tables = UnwindTables::read(&binary);
        let mut code = CodeMap::divide(&binary, &tables)?;
        let mut candidates = self.judge_names(&code.units, selection);
        if purpose == Purpose::Patching {
            for candidate in &mut candidates {
                candidate.take_if(|verdict| matches!(verdict, NameVerdict::Settled(Err(_))));
            }
        }
        let is_candidate: Vec<_> = candidates.iter().map(Option::is_some).collect();
        if !is_candidate.contains(&true) {
            return Ok(Outcome::default());
        }

        let survey = Survey::of(&mut code, &is_candidate);
        let callees = selected_callees(&code, selection);
        let mut draft = Draft::new(&code, &survey, selection);
        let mut judged = Vec::new();
        for (index, unit) in code.units.iter().enumerate() {
            // The survey may have found that a unit without a symbol is only part of a function.
            let (Some(by_name), Role::Function) = (candidates[index], unit.role) else {
                continue;
            };
            let body = Body::decode(&code, &survey, index);
            let facts = DecodedFacts {
                unit,
                body: body.as_ref().ok(),
                draft: &draft,
                callees: callees.as_ref(),
            };
            let choice = match by_name {
                NameVerdict::Settled(choice) => choice,
                NameVerdict::Provisional(choice) => selection.judge_code(choice, &facts),
            };
            let size = (purpose == Purpose::Listing).then(|| CodeSize {
                bytes: facts.bytes(),
                instructions: facts.instructions(),
            });
            let first_planned = draft.function_count();
            if choice.is_ok() {
                draft.add(index, body, |address| self.label(selection.label, address));
            }
            if let Some(size) = size {
                judged.push(Judged {
                    unit,
                    size,
                    choice,
                    planned: first_planned..draft.function_count(),
                });
            }
        }

        let mut plan = draft.finish();
        if selection.labels_results {
            self.label_results(&mut plan.functions);
        }
        let verdicts = self.verdicts(judged, &plan);
        Ok(Outcome { plan, verdicts })
    }

    /// Judges each unit by its name and its files. A unit that is no function gets `None`.
    fn judge_names(&self, units: &[Unit], selection: &Selection) -> Vec<Option<NameVerdict>> {
        // The debug information cannot be shared among threads, so it is read first.
        let mut source_files = Vec::new();
        if selection.needs_source_files() {
            let source_file = |unit: &Unit| Some(self.source().file_and_line(unit.code.start)?.0);
            source_files.extend(units.iter().map(source_file));
        }
        let path = &self.path;
        let judge = |index: usize| {
            let unit = &units[index];
            if unit.role != Role::Function {
                return None;
            }
            let source_file = source_files.get(index).copied().flatten();
            let files = [path, source_file.unwrap_or(path)];
            let name = || function_name(path, unit.code.start, unit.symbol);
            Some(selection.judge_name(unit.symbol, name, &files))
        };
        parallel::map_chunks(units.len(), |chunk| chunk.map(judge).collect::<Vec<_>>()).concat()
    }

    /// The text to append to the name of the code at `address`. Without debug information, it names
    /// the binary.
    fn label(&self, label: Option<Label>, address: u64) -> String {
        let Some(label) = label else {
            return String::new();
        };
        let Some((file, line)) = self.source().file_and_line(address) else {
            return format!(" [{}]", file_name(&self.path));
        };
        match label {
            Label::File => format!(" [{}]", file_name(file)),
            Label::Line => format!(" [{}:{line}]", file_name(file)),
        }
    }

    /// Puts the type of its result before the name of each function.
    fn label_results(&self, functions: &mut [PlannedFunction]) {
        let types = self.source().result_types();
        for function in functions {
            // The symbol of a C++ template has that type already.
            let is_template = without_parameters(&function.plain_name(&self.path)).ends_with('>');
            if !is_template && let Some(result) = types.get(&function.address) {
                function.prefix = format!("{result} ");
            }
        }
    }

    fn verdicts(&self, judged: Vec<Judged>, plan: &Plan) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for function in judged {
            let address = function.unit.code.start;
            if function.planned.is_empty() {
                verdicts.push(Verdict {
                    address,
                    size: Some(function.size),
                    name: function_name(&self.path, address, function.unit.symbol),
                    choice: function.choice,
                    status: None,
                });
            }
            for planned in &plan.functions[function.planned] {
                let (size, choice) = match planned.is_loop {
                    true => (None, Ok("its function is selected")),
                    false => (Some(function.size), function.choice),
                };
                verdicts.push(Verdict {
                    address,
                    size,
                    name: planned.name(&self.path),
                    choice,
                    status: Some(planned.status.clone()),
                });
            }
        }
        verdicts
    }
}

/// Finds the functions whose callers `selection` includes, if it has any patterns for them.
fn selected_callees(code: &CodeMap, selection: &Selection) -> Option<Callees> {
    if selection.callees.is_empty() {
        return None;
    }
    Some(Callees::find(code, |symbol| {
        let name = LazyCell::new(|| demangle(symbol));
        any_matches(&selection.callees, |pattern| {
            pattern.may_match_symbol(symbol) && pattern.matches_function(&name)
        })
    }))
}

/// Answers a selection's questions about the code of one function.
struct DecodedFacts<'a> {
    unit: &'a Unit<'a>,
    /// A function whose body could not be decoded counts as straight code without calls.
    body: Option<&'a Body<'a>>,
    draft: &'a Draft<'a>,
    callees: Option<&'a Callees>,
}

impl CodeFacts for DecodedFacts<'_> {
    fn instructions(&self) -> u64 {
        self.body.map_or(0, Body::live_instruction_count)
    }

    fn bytes(&self) -> u64 {
        match self.body {
            Some(body) => body.bytes(),
            None => self.unit.code.end - self.unit.code.start,
        }
    }

    fn has_loop(&self) -> bool {
        self.body
            .is_some_and(|body| !self.draft.loops(body).is_empty())
    }

    fn calls_selected_callee(&self) -> bool {
        let (Some(body), Some(callees)) = (self.body, self.callees) else {
            return false;
        };
        let mut instructions = body.instructions.iter();
        instructions.any(|instruction| callees.is_called_by(instruction))
    }
}
