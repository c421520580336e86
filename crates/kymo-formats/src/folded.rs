//! Folded stacks, for flame graphs: a line for each stack, root first, with its on-CPU samples.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use kymo_analysis::{Recursion, StackTree};
use kymo_store::{Observer, Run, Sample};

pub struct Folded<'a> {
    run: &'a Run,
    file: File,
    tree: StackTree<'a>,
}

impl<'a> Folded<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        Self { run, file, tree: StackTree::new(&run.stacks, Recursion::Kept, crate::MAX_PATHS) }
    }
}

impl Observer for Folded<'_> {
    fn sample(&mut self, sample: &Sample) {
        self.tree.add(sample.stack, sample.weight);
    }
}

impl crate::Writer for Folded<'_> {
    fn finish(self) -> io::Result<()> {
        let (tree, mut out) = (self.tree.finish(), BufWriter::new(self.file));
        // The format has no escapes, and Rust's array types hold semicolons.
        let plain = |text: &str| crate::one_line(text).replace(';', ",");
        for (id, node) in tree.stack_ends() {
            let names: Vec<_> = tree.path(id, self.run).into_iter().map(plain).collect();
            writeln!(out, "{} {}", names.join(";"), node.own_calls)?;
        }
        out.flush()
    }
}
