//! A run's samples, waits and counters.

use serde_json::Value;

use super::{Recorded, text};

/// On-CPU stacks, root first, with their sample counts.
pub struct Folded(pub Vec<(String, u64)>);

impl Folded {
    /// The samples whose stacks hold `frames`, which are joined by semicolons.
    pub fn count(&self, frames: &str) -> u64 {
        let matching = self
            .0
            .iter()
            .filter(|(stack, _)| format!(";{stack};").contains(&format!(";{frames};")));
        matching.map(|(_, count)| count).sum()
    }

    /// Checks that there are samples in `inner`, and that this share of them have `whole`.
    pub fn assert_share(&self, inner: &str, whole: &str, least: f64) {
        let (all, found) = (self.count(inner), self.count(whole));
        let others: Vec<_> = self
            .0
            .iter()
            .filter(|it| !it.0.contains(whole))
            .take(5)
            .collect();
        assert!(
            all >= 10 && found as f64 >= all as f64 * least,
            "{found} of {all}: {others:?}"
        );
    }
}

impl Recorded<'_> {
    /// The stacks by bare names, so that a test need not know which of its names have namesakes.
    pub fn folded(&self) -> Folded {
        let bare = |frame: &str| match frame.rsplit_once(" [") {
            Some((name, label)) if label.ends_with(']') => name.to_owned(),
            _ => frame.to_owned(),
        };
        let mut folded = self.labelled_folded();
        for (stack, _) in &mut folded.0 {
            *stack = Vec::from_iter(stack.split(';').map(bare)).join(";");
        }
        folded
    }

    /// The stacks as they are exported.
    pub fn labelled_folded(&self) -> Folded {
        let lines = std::fs::read_to_string(self.folder.path(self.export("folded", &[]))).unwrap();
        let lines = lines.lines().map(|line| line.rsplit_once(' ').unwrap());
        let folded = Folded(
            lines
                .map(|(stack, count)| (stack.into(), count.parse().unwrap()))
                .collect(),
        );
        assert_eq!(
            folded.0.iter().map(|it| it.1).sum::<u64>(),
            self.samples("total")
        );
        assert_eq!(folded.count("[truncated]"), self.samples("truncated"));
        folded
    }

    pub fn samples(&self, key: &str) -> u64 {
        self.report["samples"][key].as_u64().unwrap()
    }

    /// A figure of a sampled function, which is zero if there is none.
    pub fn function(&self, name: &str, key: &str) -> f64 {
        let functions = self.report["samples"]["functions"].as_array().unwrap();
        functions
            .iter()
            .find(|it| it["name"] == name)
            .map_or(0.0, |it| it[key].as_f64().unwrap())
    }

    /// The seconds that were spent blocked under `frames`, which are joined by semicolons.
    pub fn waited(&self, frames: &str) -> f64 {
        let holds = |wait: &&Value| {
            let stack: Vec<_> = wait["stack"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(Value::as_str)
                .collect();
            stack[0] != "[truncated]"
                && format!(";{};", stack.join(";")).contains(&format!(";{frames};"))
        };
        let waits = self.report["waits"]["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(holds);
        waits.map(|it| it["total_ns"].as_f64().unwrap() / 1e9).sum()
    }

    /// The first member of a list that is called `name`.
    pub fn named(&self, list: &str, name: &str) -> &Value {
        let found = self.list(list).iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {}", self.report[list]))
    }

    /// The words that the program printed.
    pub fn printed(&self) -> Vec<String> {
        text(&self.output.stdout)
            .split_whitespace()
            .map(Into::into)
            .collect()
    }

    /// Checks that the time on the mutex in `waiting.c` is what the program measured, within 5%.
    pub fn assert_mutex_wait(&self) {
        let (measured, charged) = (
            self.printed()[0].parse::<f64>().unwrap(),
            self.waited("waiter;wait_for_lock"),
        );
        assert!(
            measured > 0.8 && (charged / measured - 1.0).abs() <= 0.05,
            "{measured} {:#}",
            self.report["waits"]
        );
    }

    /// Checks that the CPU time in `running.c` splits 70 to 30, within 2 points.
    pub fn assert_split(&self) {
        let [seventy, thirty] = ["seventy", "thirty"].map(|it| self.function(it, "total_weight"));
        assert!(
            (0.68..=0.72).contains(&(seventy / (seventy + thirty))),
            "{seventy} {thirty}"
        );
    }

    /// Checks that this share of the samples of `deep.c` are whole, and that the rest say so.
    pub fn assert_deep(&self, depth: usize, least: f64) {
        let (folded, whole) = (self.folded(), format!("main;{}leaf", "down;".repeat(depth)));
        folded.assert_share("leaf", &whole, least);
        let mut in_leaf = folded
            .0
            .iter()
            .map(|it| &it.0)
            .filter(|it| it.ends_with("leaf"));
        let wrong =
            in_leaf.find(|stack| !stack.ends_with(&whole) && !stack.starts_with("[truncated];"));
        assert_eq!(wrong, None);
    }
}
