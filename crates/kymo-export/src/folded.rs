//! Folded stacks, for flame graphs: a line for each stack, root first, with its on-CPU samples
//! or its GPU time.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use kymo_analysis::{Recursion, StackTree, range_path};
use kymo_store::{
    GpuEvent, NameId, Nanos, Observer, ProcessId, Region, Run, Sample, ThreadId, Visitor,
};

use crate::writer::{MAX_PATHS, Writer, one_line};

/// The writer of one file of folded stacks.
pub struct Folded<'a> {
    run: &'a Run,
    file: File,
    tree: StackTree<'a>,
    is_of_gpu: bool,
}

impl<'a> Folded<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        Self {
            run,
            file,
            tree: StackTree::new(&run.stacks, Recursion::Kept, MAX_PATHS),
            is_of_gpu: false,
        }
    }

    /// Makes the writer add up the nanoseconds of GPU work, under the stack or the ranges that
    /// launched it, in place of CPU samples.
    pub fn of_gpu_work(self) -> Self {
        Self {
            is_of_gpu: true,
            ..self
        }
    }
}

impl Observer for Folded<'_> {
    fn sample(&mut self, sample: &Sample) {
        if !self.is_of_gpu {
            self.tree.add(sample.stack, 1);
        }
    }
}

impl Visitor for Folded<'_> {
    type Thread = ();
    type Frame = ();

    fn thread(&mut self, _: ThreadId) {}
    fn enter(&mut self, (): &mut (), (): (), _: NameId, _: Nanos, _: bool) {}
    fn exit(&mut self, (): &mut (), (): (), (): (), _: Region) {}

    fn gpu(&mut self, _: ProcessId, event: &GpuEvent) {
        if event.stream().is_some() {
            let names = if event.origin.stack.is_some() {
                vec![event.name]
            } else {
                range_path(event, self.run)
            };
            self.tree
                .add_below(event.origin.stack, names, event.duration().0);
        }
    }
}

impl Writer for Folded<'_> {
    fn finish(self) -> io::Result<()> {
        let (tree, mut out) = (self.tree.finish(), BufWriter::new(self.file));
        // The format has no escapes, and Rust's array types hold semicolons.
        let plain = |text: &str| one_line(text).replace(';', ",");
        for (id, node) in tree.stack_ends() {
            let names: Vec<_> = tree.path(id, self.run).into_iter().map(plain).collect();
            writeln!(out, "{} {}", names.join(";"), node.own)?;
        }
        out.flush()
    }
}
