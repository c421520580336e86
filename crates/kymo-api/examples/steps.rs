//! Three steps, each with a mark. Record it with `kymo run`.

fn main() {
    for number in 0..3 {
        let _step = kymo_api::region("step");
        kymo_api::mark("printing");
        println!("step {number}");
    }
}
