//! Resolves the counter names that a user has chosen into a plan: which counters the hardware must
//! count, and in which order the derived ones are then computed.

use kymo_store::Device;

use super::definitions::Definitions;
use super::expression::{Expression, ExpressionError, MAX_NESTING};

/// The name by which a formula uses the time in which its operands were counted.
pub(super) const DURATION: &str = "duration_ns";

/// The plan for computing a choice of counters on one chip. The default plan derives nothing, and
/// shows whatever the hardware counts.
#[derive(Clone, Default)]
pub struct Formulas {
    /// The counters that the hardware must count.
    pub inputs: Vec<String>,
    /// The derived counters, each after those that it uses.
    pub(super) steps: Vec<DerivationStep>,
    /// The counters that were asked for, with sets replaced by their members.
    pub(super) outputs: Vec<String>,
}

/// One derived counter and its formula.
#[derive(Clone)]
pub(super) struct DerivationStep {
    pub name: String,
    pub expression: Expression,
}

impl Formulas {
    /// Plans for `names`, each of which is a set, a derived counter, or else a hardware counter.
    /// `chip` is the GPU's own name followed by its vendor's.
    pub fn new(names: &[String], definitions: &Definitions, chip: &[&str]) -> Result<Self, String> {
        let mut planner = Planner {
            definitions,
            chip,
            path: Vec::new(),
            formulas: Self::default(),
        };
        for name in names {
            planner.add_choice(name)?;
        }
        Ok(planner.formulas)
    }

    /// The first derived counter that needs single instances of its operands, and not only sums.
    pub fn first_with_instances(&self) -> Option<&str> {
        let step = self.steps.iter().find(|step| {
            let parts = step.expression.subexpressions();
            parts.into_iter().any(Expression::needs_instances)
        })?;
        Some(&step.name)
    }
}

/// A depth-first walk through definitions that builds [`Formulas`].
struct Planner<'a> {
    definitions: &'a Definitions,
    chip: &'a [&'a str],
    /// The derived counters that are being resolved, each used by the one before it.
    path: Vec<&'a str>,
    formulas: Formulas,
}

impl Planner<'_> {
    /// Adds a counter, or those members of a set that the chip can have.
    fn add_choice(&mut self, name: &String) -> Result<(), String> {
        let members = match self.definitions.sets.get(name) {
            Some(members) => members,
            None => std::slice::from_ref(name),
        };
        let mut has_usable_member = false;
        for member in members {
            if !self.definitions.is_for(member, self.chip) {
                continue;
            }
            has_usable_member = true;
            self.resolve(member)?;
            if !self.formulas.outputs.contains(member) {
                self.formulas.outputs.push(member.clone());
            }
        }
        if has_usable_member {
            return Ok(());
        }
        let chips = members
            .first()
            .map(|first| self.definitions.chips_of(first));
        let chips = chips.unwrap_or_default().join(", ");
        let own = self.chip.first().unwrap_or(&"");
        Err(format!(
            "{name} is defined for {chips}, and not for {own}. Define it with --extra-counters"
        ))
    }

    /// Adds the inputs and the steps that give `name` a value.
    fn resolve(&mut self, name: &str) -> Result<(), String> {
        let Some(definition) = self.definitions.find(name, self.chip) else {
            let inputs = &mut self.formulas.inputs;
            if !is_known_without_counting(name) && !inputs.iter().any(|input| input == name) {
                inputs.push(name.into());
            }
            return Ok(());
        };
        if self.formulas.steps.iter().any(|step| step.name == name) {
            return Ok(());
        }
        self.path.push(&definition.name);
        for part in definition.expression.subexpressions() {
            if let Expression::Name { name: used, offset } = part {
                self.check_descent(used).map_err(|reason| {
                    let offset = *offset;
                    definition.explain(ExpressionError { reason, offset })
                })?;
                self.resolve(used)?;
            }
        }
        self.path.pop();
        self.formulas.steps.push(DerivationStep {
            name: name.into(),
            expression: definition.expression.clone(),
        });
        Ok(())
    }

    /// Fails if resolving `used` next would never end, or would recurse too deeply.
    fn check_descent(&self, used: &str) -> Result<(), String> {
        if let Some(first) = self.path.iter().position(|user| *user == used) {
            let cycle = self.path[first..].join(" > ");
            return Err(format!("it is cyclic: {cycle} > {used}"));
        }
        if self.path.len() > MAX_NESTING {
            return Err(format!(
                "definitions use each other more than {MAX_NESTING} deep"
            ));
        }
        Ok(())
    }
}

/// Whether `name` is the duration or a property of the GPU.
fn is_known_without_counting(name: &str) -> bool {
    name == DURATION
        || Device::AMD_PROPERTIES.contains(&name)
        || Device::NVIDIA_PROPERTIES.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const YAML: &str = "
sets: {both: [X, GREEN, C]}
X: {architectures: {amd: {expression: Y + A + Y / simd_count / duration_ns}}}
Y: {architectures: {amd: {expression: 'reduce(B, max) + A'}}}
GREEN: {architectures: {nvidia: {expression: D}}}
P: {architectures: {amd: {expression: A + Q}}}
Q: {architectures: {amd: {expression: 2 * P}}}";

    fn plan(names: &[&str]) -> Result<Formulas, String> {
        let mut definitions = Definitions::default();
        definitions.add("mine.yaml", YAML)?;
        let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
        Formulas::new(&names, &definitions, &["gfx942", "amd"])
    }

    #[test]
    fn each_hardware_counter_is_an_input_once_and_no_property_is() {
        assert_eq!(plan(&["X", "A"]).unwrap().inputs, ["A", "B"]);
    }

    #[test]
    fn a_set_gives_the_members_that_the_chip_has() {
        assert_eq!(plan(&["both", "C"]).unwrap().outputs, ["X", "C"]);
    }

    #[test]
    fn the_counter_that_needs_instances_is_named_even_if_it_was_not_chosen() {
        assert_eq!(plan(&["X"]).unwrap().first_with_instances(), Some("Y"));
        assert_eq!(plan(&["A"]).unwrap().first_with_instances(), None);
    }

    #[test]
    fn a_counter_of_another_vendor_is_refused() {
        let error = plan(&["GREEN"]).err().unwrap();
        assert!(error.starts_with("GREEN is defined for nvidia, and not for gfx942."));
    }

    #[test]
    fn a_cycle_is_shown_where_it_closes() {
        let error = plan(&["P"]).err().unwrap();
        let expected = "mine.yaml: the expression of \"Q\", at column 5: it is cyclic: P > Q > P";
        assert!(error.starts_with(expected), "{error}");
    }
}
