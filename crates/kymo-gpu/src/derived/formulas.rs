//! From the counters that a user names to those that the hardware counts, and back.

use kymo_store::Device;
use rustc_hash::FxHashMap;

use super::expression::{Expression, MAX_NESTING};
use super::{Definition, Definitions, Value};

/// The time in which something was counted.
const DURATION: &str = "duration_ns";

/// The default has no formula, and shows what the hardware counts.
#[derive(Clone, Default)]
pub struct Formulas {
    /// What the hardware must count.
    pub inputs: Vec<String>,
    /// Each comes after those that it uses.
    steps: Vec<(String, Expression)>,
    outputs: Vec<String>,
}

/// By name: a value, and whether those of two spans of time add up.
pub type Inputs<'a> = Vec<(&'a str, Value, bool)>;

/// What a formula may use beside counters.
pub struct Circumstances<'a> {
    pub device: Option<&'a Device>,
    pub duration: u64,
    /// If not, each input is the sum over its instances.
    pub has_instances: bool,
}

/// How a value changes if time is cut into spans.
#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Constant,
    Total,
    Level,
}

fn is_property(name: &str) -> bool {
    name == DURATION
        || Device::AMD_PROPERTIES.contains(&name)
        || Device::NVIDIA_PROPERTIES.contains(&name)
}

impl Formulas {
    /// Each name is that of a set, of a derived counter, or else of one of the hardware's.
    pub fn new(names: &[String], definitions: &Definitions, chip: &[&str]) -> Result<Self, String> {
        let mut formulas = Self::default();
        for name in names {
            let members = definitions
                .sets
                .get(name)
                .map_or(std::slice::from_ref(name), |it| it);
            if !members.iter().any(|it| definitions.is_for(it, chip)) {
                let chips = members
                    .first()
                    .map_or(Vec::new(), |it| definitions.chips(it));
                let (own, chips) = (chip.first().unwrap_or(&""), chips.join(", "));
                return Err(format!(
                    "{name} is defined for {chips}, and not for {own}. Define it with --extra-counters"
                ));
            }
            for member in members.iter().filter(|it| definitions.is_for(it, chip)) {
                formulas.need(
                    member,
                    &|name| definitions.find(name, chip),
                    &mut Vec::new(),
                )?;
                formulas
                    .outputs
                    .extend((!formulas.outputs.contains(member)).then(|| member.clone()));
            }
        }
        Ok(formulas)
    }

    /// `users` are the definitions that have led to it.
    fn need<'a>(
        &mut self,
        name: &str,
        find: &impl Fn(&str) -> Option<&'a Definition>,
        users: &mut Vec<&'a str>,
    ) -> Result<(), String> {
        let Some(definition) = find(name) else {
            let is_new = !is_property(name) && !self.inputs.iter().any(|it| it == name);
            self.inputs.extend(is_new.then(|| name.into()));
            return Ok(());
        };
        if self.steps.iter().any(|it| it.0 == name) {
            return Ok(());
        }
        users.push(&definition.name);
        for part in definition.expression.parts() {
            let Expression::Name(used, offset) = part else {
                continue;
            };
            let fault = match users.iter().position(|it| it == used) {
                Some(first) => format!("it is cyclic: {} > {used}", users[first..].join(" > ")),
                None if users.len() > MAX_NESTING => {
                    format!("definitions use each other more than {MAX_NESTING} deep")
                }
                None => {
                    self.need(used, find, users)?;
                    continue;
                }
            };
            return Err(definition.explain((fault, *offset)));
        }
        users.pop();
        self.steps
            .push((name.into(), definition.expression.clone()));
        Ok(())
    }

    /// A counter for which the sums over instances are not enough, if there is one.
    pub fn first_with_instances(&self) -> Option<&str> {
        let needs = |it: &Expression| it.parts().into_iter().any(Expression::needs_instances);
        self.steps.iter().find(|it| needs(&it.1)).map(|it| &*it.0)
    }

    /// Each counter that was asked for, summed over its instances, and whether it adds up. It has no
    /// value if something that it needs is missing, or if instances do not match.
    pub(crate) fn evaluate<'a>(
        &'a self,
        inputs: Inputs<'a>,
        around: &Circumstances,
    ) -> Vec<(&'a str, Option<(f64, bool)>)> {
        let results = self.evaluate_instances(inputs, around).into_iter();
        let sum = |(value, is_total): (Value, bool)| (value.sum(), is_total);
        results
            .map(|(name, result)| (name, result.map(sum)))
            .collect()
    }

    /// The results of [`Self::evaluate`], before they are summed over their instances.
    pub(crate) fn evaluate_instances<'a>(
        &'a self,
        inputs: Inputs<'a>,
        around: &Circumstances,
    ) -> Vec<(&'a str, Option<(Value, bool)>)> {
        let outputs = match &self.outputs[..] {
            [] => Vec::from_iter(inputs.iter().map(|it| it.0)),
            named => named.iter().map(|it| &**it).collect(),
        };
        let nature = |is_total| {
            if is_total {
                Nature::Total
            } else {
                Nature::Level
            }
        };
        let known = inputs
            .into_iter()
            .map(|(name, value, is_total)| (name, (value, nature(is_total))));
        let mut scope = Scope {
            known: known.collect(),
            around,
        };
        for (name, expression) in &self.steps {
            let result = scope.evaluate(expression);
            scope.known.extend(result.map(|it| (&**name, it)));
        }
        let result = |name| {
            scope
                .look_up(name)
                .map(|(value, nature)| (value, nature == Nature::Total))
        };
        outputs
            .into_iter()
            .map(|name| (name, result(name)))
            .collect()
    }
}

struct Scope<'a> {
    known: FxHashMap<&'a str, (Value, Nature)>,
    around: &'a Circumstances<'a>,
}

impl Scope<'_> {
    fn look_up(&self, name: &str) -> Option<(Value, Nature)> {
        self.known.get(name).cloned().or_else(|| match name {
            DURATION => Some((Value::single(self.around.duration as f64), Nature::Total)),
            _ => Some((
                Value::single(*self.around.device?.properties.get(name)? as f64),
                Nature::Constant,
            )),
        })
    }

    fn evaluate(&self, expression: &Expression) -> Option<(Value, Nature)> {
        use Nature::*;

        use super::expression::Reduction::{Mean, Sum};
        match expression {
            _ if expression.needs_instances() && !self.around.has_instances => None,
            Expression::Number(number) => Some((Value::single(*number), Constant)),
            Expression::Name(name, _) => self.look_up(name),
            Expression::Chain(first, rest) => {
                rest.iter()
                    .try_fold(self.evaluate(first)?, |left, (sign, right)| {
                        let right = self.evaluate(right)?;
                        let nature = match (left.1, sign, right.1) {
                            (Constant, _, Constant) => Constant,
                            (Total, b'+' | b'-', Total)
                            | (Total, b'*' | b'/', Constant)
                            | (Constant, b'*', Total) => Total,
                            _ => Level,
                        };
                        Some((left.0.combine(*sign, &right.0)?, nature))
                    })
            }
            Expression::Reduce(inner, how, over) => {
                let (value, nature) = self.evaluate(inner)?;
                let is_linear = matches!(how, Sum | Mean) || nature == Constant;
                Some((
                    value.reduce(*how, *over),
                    if is_linear { nature } else { Level },
                ))
            }
            Expression::Select(inner, kept) => {
                let (value, nature) = self.evaluate(inner)?;
                Some((value.select(kept)?, nature))
            }
        }
    }
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
