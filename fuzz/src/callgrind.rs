//! A fuzz target for callgrind's output.

use precord_record::event::Catalog;
use precord_record::simulate::{DumpReader, Router, SimulatedEvent};

/// However a dump's calls are linked, a function's cost is divided among its stacks without gain or loss.
pub fn callgrind(bytes: &[u8]) {
    const COST: u64 = 100;
    let groups = Catalog::under("/nonexistent".as_ref()).parse("instructions").expect("a generic event");
    let events = [SimulatedEvent::of(&groups[0].members[0]).expect("an event that can be simulated")];
    let mut reader = DumpReader::new(bytes, &events);
    while let Ok(Some(dump)) = reader.next_dump() {
        let mut router = Router::new(&dump, 2);
        for context in 0..dump.contexts.len().min(20) {
            assert_eq!(
                router.routes_to(context, 0, COST).iter().map(|route| route.amount).sum::<u64>(),
                COST
            );
        }
    }
}
