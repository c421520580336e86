//! Reduces the stacks of a run to *sites*: the user's own frames, the library call below them, and
//! what that is doing or waiting for.

use kymo_store::{Frame, FrameKind, Location, Run, Stack, file_name};

use super::activity::{AGENT_MARKER, Activity};
use super::owner::{CodeOwner, starts_with_any};
use super::sites::{Site, SiteId, Sites, SourceLine};
use super::wait_class::{NameClasses, OPENMP_LIBRARIES, POOL_LOOPS, TASK_RUNNERS, WaitClass};

/// Python's names for code that the user sees as a part of the function around it.
const ANONYMOUS: [&str; 4] = ["<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>"];
const UNCERTAIN_MARKERS: [&str; 2] = ["[truncated]", "[unconfirmed]"];

/// The site of a stack, with its id.
#[derive(Clone, Copy)]
pub struct KnownSite {
    pub id: SiteId,
    pub site: Site,
}

/// What is known of a stack after reading it from its root down to some frame.
#[derive(Clone, Copy, Default)]
struct Reading {
    site: Site,
    has_user_code: bool,
    /// Whether `site.innermost` is outside the system's libraries.
    has_program_code: bool,
    /// Whether the last Python frame is outside the standard library.
    is_below_python_program: bool,
}

/// What a frame is, whatever its callers are.
#[derive(Clone, Copy)]
struct FrameFacts {
    owner: CodeOwner,
    activity: Option<Activity>,
}

/// Reduces the stacks of one run.
pub struct SiteReader<'a> {
    run: &'a Run,
    classes: NameClasses<'a>,
    pub sites: Sites,
    /// The reading of each of the run's paths of callers, once it has been needed.
    paths: Vec<Option<Reading>>,
    /// The facts of the frames at each location, the outermost first, once they have been needed.
    facts: Vec<Vec<FrameFacts>>,
}

impl<'a> SiteReader<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self {
            run,
            classes: NameClasses::new(run),
            sites: Sites::default(),
            paths: vec![None; run.stacks.paths.len()],
            facts: vec![Vec::new(); run.stacks.locations.len()],
        }
    }

    pub fn site_of(&mut self, stack: Stack) -> KnownSite {
        let outer = self.read_callers(stack);
        let mut site = self.read_location(outer, stack).site;
        let leaf = &self.run.stacks.locations[stack.leaf.index()];
        if self.run.text(leaf.frames[0].function) == AGENT_MARKER {
            site.activity = Some(Activity::Recording);
        }
        if starts_with_any(file_name(self.run.text(leaf.module)), &OPENMP_LIBRARIES) {
            site.wait = site.wait.or(Some(WaitClass::Barrier));
        }
        // A pool's loop calls the work, and spins in itself until there is some.
        if site
            .innermost
            .is_some_and(|name| POOL_LOOPS.contains(&self.run.plain(name)))
        {
            site.wait = site.wait.or(Some(WaitClass::Signal));
        }
        // A collection below none of the program's frames is the interpreter's own, as it shuts down.
        if site.activity == Some(Activity::GarbageCollection) && site.frame.is_none() {
            site.activity = Some(Activity::RuntimeLifecycle);
        }
        KnownSite {
            id: self.sites.add(site),
            site,
        }
    }

    /// Reads `stack` without its innermost location.
    fn read_callers(&mut self, stack: Stack) -> Reading {
        // Go outwards to the first path that is known, and then back in.
        let paths = &self.run.stacks.paths;
        let mut reading = Reading::default();
        let mut unknown = Vec::new();
        let mut callers = stack.callers;
        while let Some(path) = callers {
            if let Some(known) = self.paths[path.index()] {
                reading = known;
                break;
            }
            unknown.push(path);
            callers = paths[path.index()].callers;
        }
        for path in unknown.into_iter().rev() {
            reading = self.read_location(reading, paths[path.index()]);
            self.paths[path.index()] = Some(reading);
        }
        reading
    }

    /// Extends the `reading` of the callers of `stack` by the frames at its innermost location.
    fn read_location(&mut self, mut reading: Reading, stack: Stack) -> Reading {
        let index = stack.leaf.index();
        let location = &self.run.stacks.locations[index];
        if self.facts[index].is_empty() {
            self.facts[index] = facts_of(location, self.run);
        }
        for (depth, frame) in location.frames.iter().rev().enumerate() {
            let facts = self.facts[index][depth];
            self.read_wait(&mut reading, frame, facts.owner);
            let outer = reading.site.activity;
            reading.site.activity = match (outer, facts.activity) {
                (Some(outer), Some(inner)) => Some(outer.with_inner(inner)),
                _ => outer.or(facts.activity),
            };
            // A static program has the system's waits among its own functions.
            let is_in_wait = reading.site.wait.is_some() && frame.kind != FrameKind::Python;
            let owner = if is_in_wait {
                CodeOwner::System
            } else {
                facts.owner
            };
            self.read_names(&mut reading, frame, owner);
        }
        reading
    }

    /// The outermost frame that waits says what for, since a barrier, say, is itself built from locks.
    fn read_wait(&mut self, reading: &mut Reading, frame: &Frame, owner: CodeOwner) {
        let function = self.run.plain(frame.function);
        let class = if frame.kind == FrameKind::Python {
            reading.is_below_python_program = owner != CodeOwner::System;
            let file = frame.file.map_or("", |file| self.run.text(file));
            WaitClass::of_python(function, file).filter(|_| owner == CodeOwner::System)
        } else {
            self.classes.get(frame.function)
        };
        // Python builds its locks from semaphores. Its queues and events go through its standard library.
        let is_python_lock = class == Some(WaitClass::Signal)
            && reading.is_below_python_program
            && reading.site.library_call.is_none()
            && function.contains("sem_wait");
        let wait = &mut reading.site.wait;
        if starts_with_any(function, &TASK_RUNNERS) {
            *wait = None;
        } else if class == Some(WaitClass::Gil) {
            *wait = class;
        } else if is_python_lock {
            *wait = wait.or(Some(WaitClass::Lock));
        } else {
            *wait = wait.or(class);
        }
    }

    fn read_names(&mut self, reading: &mut Reading, frame: &Frame, owner: CodeOwner) {
        let name = &self.run.names[frame.function.index()];
        let site = &mut reading.site;
        if name.is_marker() {
            site.is_uncertain |= UNCERTAIN_MARKERS.contains(&name.plain());
            return;
        }
        let is_anonymous = ANONYMOUS.iter().any(|end| name.plain().ends_with(end));
        if is_anonymous && owner == CodeOwner::User {
            site.library_call = None;
            return;
        }
        if owner != CodeOwner::System || !reading.has_program_code {
            site.innermost = Some(frame.function);
        }
        reading.has_program_code |= owner != CodeOwner::System;

        if owner == CodeOwner::User && !reading.has_user_code {
            // What comes before the user's code, such as a test runner, says nothing of it.
            site.frame = None;
            reading.has_user_code = true;
        }
        let is_named = match owner {
            CodeOwner::User => true,
            CodeOwner::Package => !reading.has_user_code,
            CodeOwner::System => false,
        };
        if is_named {
            site.frame = self.sites.add_frame(site.frame, SourceLine::of(*frame));
            site.library_call = None;
        } else if site.frame.is_some() && !is_wrapper(name.plain()) {
            site.library_call = site.library_call.or(Some(frame.function));
        }
        // What the user's own module does while it is imported is the program's work.
        if owner == CodeOwner::User && site.activity == Some(Activity::Import) {
            site.activity = None;
        }
    }
}

/// Whether a function of Python is the inside of a decorator, or what makes an object callable. The
/// function below it has the name that the user knows.
fn is_wrapper(function: &str) -> bool {
    function.contains(".<locals>.") || function.ends_with("_call_impl")
}

fn facts_of(location: &Location, run: &Run) -> Vec<FrameFacts> {
    let module = run.text(location.module);
    let facts = location.frames.iter().rev().map(|frame| FrameFacts {
        owner: CodeOwner::of(frame, module, run),
        activity: Activity::of(frame, module, run),
    });
    facts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::Recording;

    /// The wait, the named function and the library call of a stack, given with its root first.
    fn read(functions: &[&str]) -> (Option<WaitClass>, String) {
        let mut recording = Recording::new();
        let mut process = recording.process(1, None, 10);
        let stack = process.stack(functions);
        process.close();
        let run = recording.open();
        let mut reader = SiteReader::new(&run);
        let KnownSite { id, site } = reader.site_of(stack);
        let named = run.text(reader.sites.line(id).unwrap().function);
        let call = site.library_call.map_or("", |name| run.text(name));
        (site.wait, format!("{named} {call}"))
    }

    #[test]
    fn the_outermost_wait_decides_and_the_standard_library_is_no_caller() {
        let stack = ["main", "step", "std::f", "pthread_barrier_wait", "sem_wait"];
        assert_eq!(
            read(&stack),
            (Some(WaitClass::Barrier), "step std::f".into())
        );
    }

    #[test]
    fn a_task_that_runs_inside_a_barrier_is_work() {
        let stack = ["main", "GOMP_barrier", "gomp_barrier_handle_tasks", "task"];
        assert_eq!(read(&stack), (None, "task ".into()));
    }
}
