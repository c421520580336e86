//! Writes a timemory profile as JSON, as in `wall_clock.json`.
//!
//! Each metric has a flat part, which lists the rows of each rank, and a nested part, which has the
//! same rows as a tree.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use kymo_analysis::{PathNode, PathStatistics, Statistics};
use serde_json::{Value, json};

use super::dummies::Dummies;
use super::{Metric, TimemoryProfile};
use crate::writer::write_open_object;

pub fn write(
    profile: &TimemoryProfile,
    only: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    let dummies = Dummies::new(profile);
    out.write_all(br#"{"timemory":{"#)?;
    list(out, profile.chosen(only), |out, metric| {
        write!(out, "{}:", json!(metric.name))?;
        Document {
            profile,
            dummies: &dummies,
            metric,
        }
        .write(out)
    })?;
    out.write_all(b"}}\n")
}

/// Writes each item, with commas between them.
fn list<W: Write, T>(
    out: &mut W,
    all: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    for (index, item) in all.into_iter().enumerate() {
        if index > 0 {
            out.write_all(b",\n")?;
        }
        write(out, item)?;
    }
    Ok(())
}

/// The number by which the format identifies a name. It is never zero, which marks a placeholder.
pub fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish().max(1)
}

/// A node of the nested part. The placeholder at the top and the dummies have no figures.
#[derive(Clone, Copy)]
struct TreeNode<'a> {
    rank: usize,
    path: usize,
    thread: usize,
    node: Option<&'a PathNode>,
}

/// The part of the file that holds one metric.
struct Document<'a> {
    profile: &'a TimemoryProfile<'a>,
    dummies: &'a Dummies,
    metric: &'a Metric<'a>,
}

impl Document<'_> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Metric {
            name,
            description,
            unit,
            scale,
            ..
        } = *self.metric;
        let (ranks, threads) = (self.profile.ranks(), self.profile.thread_count);
        let mut properties = json!({"enum": name.to_uppercase(), "id": name, "ids": [name]});
        if name == "wall_clock" {
            // These are timemory's own number and other names for the metric.
            properties["value"] = json!(78);
            properties["ids"] = json!(["real_clock", "virtual_clock", name]);
        }
        let head = json!({
            "properties": properties,
            "type": name,
            "description": description,
            "unit_value": scale,
            "unit_repr": unit,
            "thread_scope_only": false,
            "thread_count": threads,
            "concurrency": threads,
            "mpi_size": ranks,
            "upcxx_size": 1,
            "process_count": ranks,
            "num_ranks": ranks,
        });
        write_open_object(out, &head)?;
        if self.profile.options.has_rows {
            out.write_all(b",\n\"ranks\":[")?;
            list(out, 0..ranks, |out, rank| self.flat(rank, out))?;
            out.write_all(b"]")?;
        }
        if self.profile.options.has_tree {
            // Hatchet reads several threads only under the second name.
            write!(
                out,
                ",\n\"{}\":[",
                if ranks.max(threads) == 1 {
                    "graph"
                } else {
                    "mpi"
                }
            )?;
            list(out, 0..ranks, |out, rank| self.nested(rank, out))?;
            out.write_all(b"]")?;
        }
        out.write_all(b"}")
    }

    fn figures(&self, calls: u64, statistics: Statistics) -> Value {
        let scaled = |value: f64| value / self.metric.scale as f64;
        let [sum, min, max] =
            [statistics.total, statistics.min, statistics.max].map(|figure| scaled(figure as f64));
        json!({
            "entry": {
                "laps": calls,
                "value": statistics.total,
                "accum": statistics.total,
                "repr_data": sum,
                "repr_display": sum,
            },
            "stats": {
                "sum": sum,
                "count": statistics.calls,
                "min": min,
                "max": max,
                "sqr": scaled(scaled(statistics.sum_of_squares())),
                "mean": scaled(statistics.mean()),
                "stddev": scaled(statistics.variance().sqrt()),
            },
        })
    }

    fn flat(&self, rank: usize, out: &mut impl Write) -> io::Result<()> {
        let (rows, mut rolling) = (|| self.profile.paths.depth_first(rank), vec![0u64]);
        write!(
            out,
            "{{\"rank\":{rank},\"graph_size\":{},\"graph\":[",
            rows().count()
        )?;
        list(out, rows(), |out, (node, depth)| {
            let hash = hash(self.profile.name(node.name));
            let mut row = self.figures(node.calls, node.stats[self.metric.index].inclusive);
            // A row's rolling hash is the sum of the hashes along its path.
            rolling.truncate(depth + 1);
            rolling.push(rolling[depth].wrapping_add(hash));
            row["hash"] = hash.into();
            row["rolling_hash"] = rolling[depth + 1].into();
            row["prefix"] = self.profile.prefix(rank, node, depth).into();
            row["depth"] = depth.into();
            write!(out, "{row}")
        })?;
        out.write_all(b"]}")
    }

    fn nested(&self, rank: usize, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"[")?;
        self.tree(
            TreeNode {
                rank,
                path: Dummies::TOP,
                thread: 0,
                node: None,
            },
            0,
            out,
        )?;
        out.write_all(b"]")
    }

    fn tree<W: Write>(&self, tree_node: TreeNode, depth: usize, out: &mut W) -> io::Result<()> {
        let TimemoryProfile {
            run,
            paths,
            numbers,
            ..
        } = self.profile;
        let TreeNode {
            rank,
            path,
            thread,
            node,
        } = tree_node;
        let name = (path != Dummies::TOP).then(|| self.profile.name(self.dummies.paths[path].name));
        let PathStatistics {
            inclusive,
            exclusive,
        } = node.map_or(Default::default(), |node| node.stats[self.metric.index]);
        let calls = node.map_or(0, |node| node.calls);
        let head = json!({
            "node": {
                "hash": name.map_or(0, hash),
                "prefix": name.unwrap_or("unknown-hash=0"),
                "tid": [thread],
                "pid": [run.processes[rank].pid],
                "depth": depth,
                "is_dummy": name.is_some() && node.is_none(),
                "inclusive": self.figures(calls, inclusive),
                "exclusive": self.figures(calls, exclusive),
            },
        });
        write_open_object(out, &head)?;
        out.write_all(b",\"children\":[")?;
        let real = node
            .map(|node| &node.children)
            .or(name.is_none().then_some(&paths.roots[rank]));
        let real = real
            .into_iter()
            .flatten()
            .map(|id| &paths.nodes[*id])
            .map(|child| TreeNode {
                rank,
                path: self.dummies.child(path, child.name),
                thread: numbers[child.thread.index()],
                node: Some(child),
            });
        let dummies = self.dummies.under(path, rank, thread).into_iter();
        let dummies = dummies.map(|[path, thread]| TreeNode {
            rank,
            path,
            thread,
            node: None,
        });
        list(out, real.chain(dummies), |out, child| {
            self.tree(child, depth + 1, out)
        })?;
        out.write_all(b"]}")
    }
}

impl TimemoryProfile<'_> {
    /// The `hash` of the rows that have this name.
    pub fn hash(name: &str) -> u64 {
        hash(name)
    }

    /// Writes the metric of the name `only`, or all of them, as JSON.
    pub fn write_json(&self, only: Option<&str>, out: &mut impl Write) -> io::Result<()> {
        write(self, only, out)
    }
}
