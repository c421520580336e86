//! Computes derived counters from what the hardware has counted in one kernel or span of time.
//!
//! Each result also says whether it is a *total*, whose values in two spans of time add up, as
//! bytes do and as a percentage does not. Readers need that in order to sum or average it.

use kymo_store::Device;
use rustc_hash::FxHashMap;

use super::expression::{Expression, Operator, Reduction};
use super::formulas::{DURATION, Formulas};
use super::value::CounterValue;

/// How a value changes if the time in which it was counted is cut into spans.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Additivity {
    /// Every span has the same value, as for a property of the GPU.
    Constant,
    /// The spans' values add up to the whole, as for a number of events.
    Total,
    /// The spans' values do not add up, as for a rate or a share.
    Level,
}

impl Additivity {
    /// A result is a total only where it is linear in totals: a sum of them, or one that is scaled.
    fn after(self, operator: Operator, right: Self) -> Self {
        use Additivity::{Constant, Level, Total};
        use Operator::{Add, Divide, Multiply, Subtract};
        match (self, operator, right) {
            (Constant, _, Constant) => Constant,
            (Total, Add | Subtract, Total)
            | (Total, Multiply | Divide, Constant)
            | (Constant, Multiply, Total) => Total,
            _ => Level,
        }
    }
}

/// A counter's value, and how it behaves over time.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub value: CounterValue,
    pub additivity: Additivity,
}

impl Measurement {
    fn single(number: f64, additivity: Additivity) -> Self {
        let value = CounterValue::single(number);
        Self { value, additivity }
    }

    /// Whether the values of two spans of time add up.
    pub fn is_total(&self) -> bool {
        self.additivity == Additivity::Total
    }
}

/// Everything that formulas are computed from.
pub struct FormulaInputs<'a> {
    /// What the hardware has counted, by name.
    pub counters: Vec<(&'a str, Measurement)>,
    /// The GPU, whose properties formulas may use.
    pub device: Option<&'a Device>,
    /// How long the counting lasted.
    pub duration_ns: u64,
    /// Whether the counters have their single instances, and not only their sums.
    pub has_instances: bool,
}

/// Computes each counter that was chosen, by name. One has no result if something that it needs is
/// missing, or if the instances of its operands do not match.
pub fn evaluate<'a>(
    formulas: &'a Formulas,
    inputs: FormulaInputs<'a>,
) -> Vec<(&'a str, Option<Measurement>)> {
    let outputs: Vec<&str> = if formulas.outputs.is_empty() {
        inputs.counters.iter().map(|(name, _)| *name).collect()
    } else {
        formulas.outputs.iter().map(String::as_str).collect()
    };
    let mut scope = Scope {
        known: inputs.counters.into_iter().collect(),
        device: inputs.device,
        duration_ns: inputs.duration_ns,
        has_instances: inputs.has_instances,
    };
    for step in &formulas.steps {
        if let Some(result) = scope.evaluate(&step.expression) {
            scope.known.insert(&step.name, result);
        }
    }
    let results = outputs.into_iter().map(|name| (name, scope.look_up(name)));
    results.collect()
}

/// The [`FormulaInputs`], together with the derived counters that have been computed so far.
struct Scope<'a> {
    known: FxHashMap<&'a str, Measurement>,
    device: Option<&'a Device>,
    duration_ns: u64,
    has_instances: bool,
}

impl Scope<'_> {
    fn look_up(&self, name: &str) -> Option<Measurement> {
        if let Some(counter) = self.known.get(name) {
            return Some(counter.clone());
        }
        if name == DURATION {
            let duration = self.duration_ns as f64;
            return Some(Measurement::single(duration, Additivity::Total));
        }
        let property = *self.device?.properties.get(name)?;
        Some(Measurement::single(property as f64, Additivity::Constant))
    }

    fn evaluate(&self, expression: &Expression) -> Option<Measurement> {
        if expression.needs_instances() && !self.has_instances {
            return None;
        }
        match expression {
            Expression::Number(number) => Some(Measurement::single(*number, Additivity::Constant)),
            Expression::Name { name, .. } => self.look_up(name),
            Expression::Chain { first, rest } => {
                let mut result = self.evaluate(first)?;
                for (operator, operand) in rest {
                    let right = self.evaluate(operand)?;
                    result.value = result.value.combine(*operator, &right.value)?;
                    result.additivity = result.additivity.after(*operator, right.additivity);
                }
                Some(result)
            }
            Expression::Reduce {
                operand,
                reduction,
                dimensions,
            } => {
                let mut result = self.evaluate(operand)?;
                result.value = result.value.reduce(*reduction, *dimensions);
                // Another instance may have the extreme in each span, so extremes do not add up.
                if result.is_total() && matches!(reduction, Reduction::Min | Reduction::Max) {
                    result.additivity = Additivity::Level;
                }
                Some(result)
            }
            Expression::Select { operand, filters } => {
                let mut result = self.evaluate(operand)?;
                result.value = result.value.select(filters)?;
                Some(result)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Additivity::{Constant, Level, Total};
    use super::*;
    use crate::derived::definitions::Definitions;

    /// Plans for the first of `counters`, each of which is a name and a formula.
    fn plan(counters: &[(&str, &str)]) -> Result<Formulas, String> {
        let mut definitions = Definitions::default();
        for (name, text) in counters {
            definitions.add_expression("test", name, "", text, vec!["amd".into()])?;
        }
        Formulas::new(&[counters[0].0.into()], &definitions, &["amd"])
    }

    /// `xccs` times `instances` numbers, each `scale * (10 * xcc + instance + 1)`.
    fn grid(xccs: u8, instances: u8, scale: f64) -> CounterValue {
        let mut value = CounterValue::default();
        for xcc in 0..xccs {
            for instance in 0..instances {
                let number = scale * f64::from(10 * xcc + instance + 1);
                value
                    .instances
                    .insert([xcc, 0, 0, 0, 0, 0, instance], number);
            }
        }
        value
    }

    /// The sum of the only output, on a GPU of 1,024 SIMDs over 500 ns.
    fn compute(
        formulas: &Formulas,
        totals: Vec<(&str, CounterValue)>,
        has_instances: bool,
    ) -> Option<(f64, Additivity)> {
        let device = Device {
            properties: [("simd_count".into(), 1024)].into(),
            ..Device::default()
        };
        let additivity = Total;
        let counters = totals
            .into_iter()
            .map(|(name, value)| (name, Measurement { value, additivity }));
        let inputs = FormulaInputs {
            counters: counters.collect(),
            device: Some(&device),
            duration_ns: 500,
            has_instances,
        };
        let [(_, result)] = evaluate(formulas, inputs).try_into().unwrap();
        result.map(|result| (result.value.sum(), result.additivity))
    }

    /// A is 1 2 3 and 11 12 13, B is twice that, C is 1 2, and ONE is 6.
    fn value_of(text: &str) -> Option<(f64, Additivity)> {
        let totals = vec![
            ("A", grid(2, 3, 1.0)),
            ("B", grid(2, 3, 2.0)),
            ("C", grid(1, 2, 1.0)),
            ("ONE", CounterValue::single(6.0)),
            ("ONE__HIGH_RES", CounterValue::single(100.0)),
        ];
        compute(
            &plan(&[("X", text), ("HALF", "A / 2")]).unwrap(),
            totals,
            true,
        )
    }

    #[test]
    fn numbers_follow_plain_arithmetic() {
        assert_eq!(value_of("1e3 + 2.5E-1 + .25"), Some((1000.5, Constant)));
        assert_eq!(value_of("2 + 3 * 4 - 10 / 4 / 5"), Some((13.5, Constant)));
        assert_eq!(value_of("(2 + 3) * (10 - 4 - 3)"), Some((15.0, Constant)));
    }

    #[test]
    fn a_division_by_zero_gives_zero() {
        assert_eq!(value_of("ONE / (A - A)"), Some((0.0, Level)));
    }

    #[test]
    fn instances_are_paired_in_order_or_with_a_single_one() {
        assert_eq!(value_of("ONE - A"), Some((-6.0, Total)));
        assert_eq!(value_of("ONE / C"), Some((9.0, Level)));
        assert_eq!(value_of("B / A"), Some((12.0, Level)));
        assert_eq!(value_of("A + C"), None);
    }

    #[test]
    fn only_what_is_linear_in_totals_is_a_total() {
        assert_eq!(value_of("0.5 * ONE"), Some((3.0, Total)));
        assert_eq!(value_of("HALF + HALF"), Some((42.0, Total)));
        assert_eq!(value_of("ONE + 1"), Some((7.0, Level)));
        assert_eq!(value_of("simd_count / duration_ns"), Some((2.048, Level)));
    }

    #[test]
    fn a_reduction_merges_the_listed_dimensions_or_all() {
        for (text, expected) in [
            ("reduce(A, sum)", (42.0, Total)),
            (
                "reduce(A, avr) + reduce(B,min) * reduce(A , max)",
                (33.0, Level),
            ),
            ("reduce(A, max, [DIMENSION_INSTANCE])", (16.0, Level)),
            ("reduce(A, min, [DIMENSION_XCC])", (6.0, Level)),
            ("reduce(A, avr, [DIMENSION_INSTANCE]) * C", (26.0, Level)),
        ] {
            assert_eq!(value_of(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn a_selection_keeps_the_instances_that_pass_every_filter() {
        let both = "select(A, [DIMENSION_XCC=[1], DIMENSION_INSTANCE=[2]])";
        assert_eq!(value_of(both), Some((13.0, Total)));
        assert_eq!(
            value_of("select(A, [DIMENSION_INSTANCE=[0,2]])"),
            Some((28.0, Total))
        );
        assert_eq!(value_of("select(A, [DIMENSION_XCC=[2]])"), None);
    }

    #[test]
    fn an_accumulation_has_a_value_only_if_it_was_counted() {
        let text = "accumulate(ONE, HIGH_RES) + accumulate(ONE, NONE)";
        assert_eq!(value_of(text), Some((106.0, Total)));
        assert_eq!(value_of("accumulate(ONE, LOW_RES)"), None);
    }

    #[test]
    fn a_maximum_is_not_guessed_from_a_sum() {
        let from_sum = |text| {
            let totals = vec![("A", CounterValue::single(42.0))];
            compute(&plan(&[("X", text)]).unwrap(), totals, false)
        };
        assert_eq!(from_sum("reduce(A, sum)"), Some((42.0, Total)));
        assert_eq!(from_sum("reduce(A, max)"), None);
    }

    #[test]
    fn a_chain_of_definitions_is_computed_once_each_and_has_a_limit() {
        let link = |index| (format!("N{index}"), format!("N{0} + N{0}", index + 1));
        let links = Vec::from_iter((0..100).map(link));
        let chain = Vec::from_iter(links.iter().map(|(name, text)| (&**name, &**text)));
        assert!(plan(&chain).err().unwrap().contains("more than 64 deep"));

        let totals = vec![("N60", CounterValue::single(1.0))];
        let doubled = compute(&plan(&chain[..60]).unwrap(), totals, true);
        assert_eq!(doubled, Some((2f64.powi(60), Total)));
    }

    /// The file is AMD's, and is not in the repository. Each description says which instance is meant.
    #[test]
    fn amds_own_expressions_pick_the_instances_that_their_descriptions_name() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../../shared/data/amd/counters/mi350/perfmon/SQ_LEVEL_WAVES.yaml"
        );
        let Ok(text) = std::fs::read_to_string(path) else {
            let is_required = std::env::var("CI").as_deref() == Ok("true");
            assert!(!is_required, "{path} is missing");
            eprintln!("skipped: {path} is missing");
            return;
        };
        let chip = ["gfx950", "gfx942"];
        let mut definitions = Definitions::default();
        definitions.add(path, &text).unwrap();
        let all = Vec::from_iter(definitions.of_chip(&chip));
        assert_eq!(all.len(), text.matches("expression:").count());
        for definition in all {
            let name = &definition.name;
            let formulas = Formulas::new(std::slice::from_ref(name), &definitions, &chip).unwrap();
            let words = definition.description.split(' ');
            let ordinals = words.filter_map(|word| word.strip_suffix("th")?.parse::<f64>().ok());
            if let [xcc, channel] = Vec::from_iter(ordinals)[..] {
                let totals = vec![(&*formulas.inputs[0], grid(8, 16, 1.0))];
                let expected = (10.0 * xcc + channel + 1.0, Total);
                assert_eq!(compute(&formulas, totals, true), Some(expected), "{name}");
            } else {
                assert_eq!(formulas.inputs, ["SQ_LEVEL_WAVES__HIGH_RES"]);
            }
        }
    }
}
