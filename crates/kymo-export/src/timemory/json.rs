//! `wall_clock.json`, with its flat and its nested part. Further metrics are in the same file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use kymo_analysis::{PathNode, PathStatistics, Statistics};
use serde_json::{Value, json};

use super::filling::Filling;
use super::{Metric, TimemoryProfile};

pub fn write(
    profile: &TimemoryProfile,
    only: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    let filling = Filling::new(profile);
    out.write_all(br#"{"timemory":{"#)?;
    list(out, profile.chosen(only), |out, metric| {
        write!(out, "{}:", json!(metric.name))?;
        Document {
            profile,
            filling: &filling,
            metric,
        }
        .write(out)
    })?;
    out.write_all(b"}}\n")
}

fn list<W: Write, T>(
    out: &mut W,
    all: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    all.into_iter().enumerate().try_for_each(|(index, item)| {
        out.write_all(if index == 0 { b"" } else { b",\n" })?;
        write(out, item)
    })
}

/// An object without its closing brace.
fn open(out: &mut impl Write, object: Value) -> io::Result<()> {
    out.write_all(
        object
            .to_string()
            .strip_suffix('}')
            .unwrap_or_default()
            .as_bytes(),
    )
}

/// Never zero, which marks a placeholder.
pub fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish().max(1)
}

/// A node of the nested part. The placeholder at the top and the dummies have no figures.
#[derive(Clone, Copy)]
struct Place<'a> {
    rank: usize,
    path: usize,
    thread: usize,
    node: Option<&'a PathNode>,
}

struct Document<'a> {
    profile: &'a TimemoryProfile<'a>,
    filling: &'a Filling,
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
            (properties["value"], properties["ids"]) =
                (json!(78), json!(["real_clock", "virtual_clock", name]));
        }
        let head = json!({
            "properties": properties, "type": name, "description": description,
            "unit_value": scale, "unit_repr": unit, "thread_scope_only": false,
            "thread_count": threads, "concurrency": threads,
            "mpi_size": ranks, "upcxx_size": 1, "process_count": ranks, "num_ranks": ranks,
        });
        open(out, head)?;
        if self.profile.shape.has_rows {
            out.write_all(b",\n\"ranks\":[")?;
            list(out, 0..ranks, |out, rank| self.flat(rank, out))?;
            out.write_all(b"]")?;
        }
        if self.profile.shape.has_tree {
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

    fn figures(&self, calls: u64, it: Statistics) -> Value {
        let scaled = |value: f64| value / self.metric.scale as f64;
        let [sum, least, most] = [it.total, it.min, it.max].map(|it| scaled(it as f64));
        json!({
            "entry": {"laps": calls, "value": it.total, "accum": it.total, "repr_data": sum, "repr_display": sum},
            "stats": {
                "sum": sum, "count": it.calls, "min": least, "max": most, "sqr": scaled(scaled(it.sum_of_squares())),
                "mean": scaled(it.mean()), "stddev": scaled(it.variance().sqrt()),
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
            let (hash, mut row) = (
                hash(self.profile.name(node.name)),
                self.figures(node.calls, node.stats[self.metric.index].inclusive),
            );
            rolling.truncate(depth + 1);
            rolling.push(rolling[depth].wrapping_add(hash));
            (row["hash"], row["rolling_hash"]) = (json!(hash), json!(rolling[depth + 1]));
            (row["prefix"], row["depth"]) =
                (json!(self.profile.prefix(rank, node, depth)), json!(depth));
            write!(out, "{row}")
        })?;
        out.write_all(b"]}")
    }

    fn nested(&self, rank: usize, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"[")?;
        self.tree(
            Place {
                rank,
                path: Filling::TOP,
                thread: 0,
                node: None,
            },
            0,
            out,
        )?;
        out.write_all(b"]")
    }

    fn tree<W: Write>(&self, place: Place, depth: usize, out: &mut W) -> io::Result<()> {
        let (
            TimemoryProfile {
                run,
                paths,
                numbers,
                ..
            },
            Place {
                rank,
                path,
                thread,
                node,
            },
        ) = (self.profile, place);
        let name = (path != Filling::TOP).then(|| self.profile.name(self.filling.paths[path].name));
        let PathStatistics {
            inclusive,
            exclusive,
        } = node.map_or(Default::default(), |it| it.stats[self.metric.index]);
        let calls = node.map_or(0, |it| it.calls);
        let head = json!({"node": {
            "hash": name.map_or(0, hash), "prefix": name.unwrap_or("unknown-hash=0"),
            "tid": [thread], "pid": [run.processes[rank].pid],
            "depth": depth, "is_dummy": name.is_some() && node.is_none(),
            "inclusive": self.figures(calls, inclusive), "exclusive": self.figures(calls, exclusive),
        }});
        open(out, head)?;
        out.write_all(b",\"children\":[")?;
        let real = node
            .map(|it| &it.children)
            .or(name.is_none().then_some(&paths.roots[rank]));
        let real = real
            .into_iter()
            .flatten()
            .map(|id| &paths.nodes[*id])
            .map(|it| Place {
                rank,
                path: self.filling.child(path, it.name),
                thread: numbers[it.thread.index()],
                node: Some(it),
            });
        let dummies = self.filling.under(path, rank, thread).into_iter();
        let dummies = dummies.map(|[path, thread]| Place {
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

    /// One metric, or all.
    pub fn write_json(&self, only: Option<&str>, out: &mut impl Write) -> io::Result<()> {
        write(self, only, out)
    }
}
