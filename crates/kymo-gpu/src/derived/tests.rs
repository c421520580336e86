//! The expected values were worked out by hand.

use super::*;

const CHIP: [&str; 2] = ["gfx950", "amd"];

fn formulas(counters: &[(&str, &str)]) -> Result<Formulas, String> {
    let entry = |(name, text): &(_, _)| {
        format!("{name}: {{architectures: {{gfx942/gfx950: {{expression: '{text}'}}}}}}\n")
    };
    let mut definitions = Definitions::default();
    definitions.add("mine.yaml", &String::from_iter(counters.iter().map(entry)))?;
    Formulas::new(&[counters[0].0.into()], &definitions, &CHIP)
}

/// Synthetic: `xccs` times `instances` numbers, each `scale * (10 * xcc + instance + 1)`.
fn grid(xccs: u8, instances: u8, scale: f64) -> Value {
    let places = (0..xccs).flat_map(|xcc| (0..instances).map(move |it| [xcc, 0, 0, 0, 0, 0, it]));
    Value(
        places
            .map(|it| {
                (
                    it,
                    scale * (10.0 * f64::from(it[0]) + f64::from(it[6]) + 1.0),
                )
            })
            .collect(),
    )
}

fn evaluate(formulas: &Formulas, inputs: Inputs) -> Vec<Option<(f64, bool)>> {
    let device = Device {
        properties: [("simd_count".into(), 1024)].into(),
        ..Device::default()
    };
    let around = Circumstances {
        device: Some(&device),
        duration: 500,
        has_instances: true,
    };
    let inputs = inputs.iter().map(|it| (it.0, it.1.clone(), it.2)).collect();
    formulas
        .evaluate(inputs, &around)
        .into_iter()
        .map(|it| it.1)
        .collect()
}

#[test]
fn expressions_have_the_values_of_plain_arithmetic() {
    // A is 1 2 3 and 11 12 13, B is twice that, C is 1 2, and ONE is 6.
    for (text, expected) in [
        ("0.5 * ONE", Some((3.0, true))),
        ("1e3 + 2.5E-1 + .25", Some((1000.5, false))),
        ("2 + 3 * 4 - 10 / 4 / 5", Some((13.5, false))),
        ("(2 + 3) * (10 - 4 - 3)", Some((15.0, false))),
        ("ONE / (A - A)", Some((0.0, false))),
        ("ONE - A", Some((-6.0, true))),
        ("ONE / C", Some((9.0, false))),
        ("B / A", Some((12.0, false))),
        ("A + C", None),
        ("reduce(A, sum)", Some((42.0, true))),
        (
            "reduce(A, avr) + reduce(B,min) * reduce(A , max)",
            Some((33.0, false)),
        ),
        ("reduce(A, max, [DIMENSION_INSTANCE])", Some((16.0, false))),
        ("reduce(A, min, [DIMENSION_XCC])", Some((6.0, false))),
        (
            "reduce(A, avr, [DIMENSION_INSTANCE]) * C",
            Some((26.0, false)),
        ),
        (
            "select(A, [DIMENSION_XCC=[1], DIMENSION_INSTANCE=[2]])",
            Some((13.0, true)),
        ),
        ("select(A, [DIMENSION_INSTANCE=[0,2]])", Some((28.0, true))),
        ("select(A, [DIMENSION_XCC=[2]])", None),
        (
            "accumulate(ONE, HIGH_RES) + accumulate(ONE, NONE)",
            Some((106.0, true)),
        ),
        ("accumulate(ONE, LOW_RES)", None),
        ("simd_count / duration_ns", Some((2.048, false))),
        ("HALF + HALF", Some((42.0, true))),
    ] {
        let inputs = [
            ("A", grid(2, 3, 1.0)),
            ("B", grid(2, 3, 2.0)),
            ("C", grid(1, 2, 1.0)),
            ("ONE", Value::single(6.0)),
            ("ONE__HIGH_RES", Value::single(100.0)),
        ];
        let formulas = formulas(&[("X", text), ("HALF", "A / 2")]).unwrap();
        assert_eq!(
            evaluate(&formulas, inputs.map(|(name, it)| (name, it, true)).into()),
            [expected],
            "{text}"
        );
    }
}

#[test]
fn faults_are_named_with_their_column() {
    let deep = format!("{}1{}", "(".repeat(100_000), ")".repeat(100_000));
    for (text, message) in [
        (
            "A + * B",
            "column 5: expected a number, a name or `(`: A + <HERE>* B",
        ),
        ("A B", "column 3: expected an operator"),
        ("-A", "column 1"),
        ("(A + é", "column 6"),
        ("(A", "column 3: expected `)`"),
        ("1.2.3", "column 1: expected a number"),
        (
            "reduce(A, mean)",
            "column 11: expected one of sum, avr, min, max",
        ),
        (
            "select(A, [DIMENSION_XCC=[0:2]])",
            "column 28: expected `]`",
        ),
        ("accumulate(A + B, NONE)", "column 14: expected `,`"),
        ("2 * log(A)", "column 5: the functions are"),
        ("A + Y", "\"Y\", at column 5: it is cyclic: X > Y > X"),
        (&deep, "column 66: it is nested more than 64 deep"),
    ] {
        let error = formulas(&[("X", text), ("Y", "2 * X")]).err().unwrap();
        assert!(
            error.starts_with("mine.yaml: ") && error.contains(message),
            "{error}"
        );
    }
    let names =
        Vec::from_iter((0..100).map(|it| (format!("N{it}"), format!("N{0} + N{0}", it + 1))));
    let chain = Vec::from_iter(names.iter().map(|(name, text)| (&**name, &**text)));
    assert!(
        formulas(&chain)
            .err()
            .unwrap()
            .contains("more than 64 deep")
    );
    let doubled = evaluate(
        &formulas(&chain[..60]).unwrap(),
        vec![("N60", Value::single(1.0), true)],
    );
    assert_eq!(doubled, [Some((2f64.powi(60), true))]);

    for (yaml, message) in [
        (
            &*format!("a: &x {}\nb: [{}]", "x".repeat(1 << 20), "*x,".repeat(40)),
            "line 2: it expands",
        ),
        (&"- ".repeat(100_000), "nested more than 32"),
        ("a: [", "line 2"),
        ("", "defines no counter"),
    ] {
        let error = Definitions::default().add("mine.yaml", yaml).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

/// The file is AMD's, and is not in the repository. Each description says which instance is meant.
#[test]
fn amds_own_expressions_pick_the_instances_that_their_descriptions_name() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../shared/data/amd/counters/mi350/perfmon/SQ_LEVEL_WAVES.yaml"
    );
    let Ok(text) = std::fs::read_to_string(path) else {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "{path} is missing"
        );
        return eprintln!("skipped: {path} is missing");
    };
    let mut definitions = Definitions::default();
    definitions.add(path, &text).unwrap();
    let all = Vec::from_iter(definitions.of_chip(&["gfx950", "gfx942"]));
    assert_eq!(all.len(), text.matches("expression:").count());
    for it in all {
        let formulas = Formulas::new(
            std::slice::from_ref(&it.name),
            &definitions,
            &["gfx950", "gfx942"],
        )
        .unwrap();
        let numbers = Vec::from_iter(
            it.description
                .split(' ')
                .filter_map(|it| it.strip_suffix("th")?.parse::<f64>().ok()),
        );
        if let [xcc, channel] = numbers[..] {
            let inputs = vec![(&*formulas.inputs[0], grid(8, 16, 1.0), true)];
            assert_eq!(
                evaluate(&formulas, inputs),
                [Some((10.0 * xcc + channel + 1.0, true))],
                "{}",
                it.name
            );
        } else {
            assert_eq!(formulas.inputs, ["SQ_LEVEL_WAVES__HIGH_RES"]);
        }
    }
}
