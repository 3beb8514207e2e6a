//! Rebuilds stacks of call instructions from a dump's graph of calls.
//!
//! A context says which functions called it, but not from which of their instructions. That matters where functions
//! were inlined into them. Callgrind does give the exact cost of each call instruction. So where several
//! instructions call a context, the context's cost is divided among them in proportion to their costs.

use foldhash::HashMap;
use precord_format::{StackEnd, limits};

use super::dump::{Call, Context, Dump};

/// A dump's cost is divided into about this many pieces at most. That limits the number of stacks.
const MOST_PIECES: u64 = 20_000;

/// An instruction in one of the dump's `contexts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub context: usize,
    pub address: u64,
}

impl Instruction {
    fn of(call: Call) -> Self {
        Self { context: call.caller, address: call.cost.address }
    }
}

/// One way in which a context was reached, and the part of the context's cost that came that way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Innermost first.
    pub calls: Vec<Instruction>,
    pub end: StackEnd,
    pub amount: u64,
}

/// A route that has been followed outward as far as `context`.
#[derive(Clone)]
struct PartialRoute {
    route: Route,
    context: usize,
    /// Beyond this many calls, the calling functions would be a guess.
    most_calls: usize,
}

/// Divides a dump's costs among routes.
pub struct Router<'a> {
    dump: &'a Dump,
    /// How many levels of callers callgrind uses to tell contexts apart (`--separate-callers`).
    callers: usize,
    /// By context: the call that leads to it, if there is exactly one. Most steps of a route read only this small table.
    only_calls: Vec<Option<Instruction>>,
    /// By context and event, then by call: the part of the call's cost that has not been given to a route yet.
    unassigned: HashMap<(usize, usize), Vec<u64>>,
}

impl<'a> Router<'a> {
    pub fn new(dump: &'a Dump, callers: u32) -> Self {
        let only_call = |context: &Context| match context.callers[..] {
            [call] => Some(Instruction::of(call)),
            _ => None,
        };
        let only_calls = dump.contexts.iter().map(only_call).collect();
        Self { dump, callers: callers as usize, only_calls, unassigned: HashMap::default() }
    }

    /// The event's costs are not divided into smaller pieces than this.
    pub fn smallest_piece(&self, event: usize) -> u64 {
        (self.dump.totals[event] / MOST_PIECES).max(1)
    }

    /// Divides `amount`, which is a context's own count of the event, among the routes to that context.
    pub fn routes_to(&mut self, context: usize, event: usize, amount: u64) -> Vec<Route> {
        /// Room for this many calls saves most routes from growing.
        const USUAL_CALLS: usize = 60;
        let route = Route { calls: Vec::with_capacity(USUAL_CALLS), end: StackEnd::Root, amount };
        let mut unfinished = vec![PartialRoute { route, context, most_calls: limits::STACK_DEPTH - 1 }];
        let mut finished = Vec::new();
        let mut pieces = Vec::new();
        let smallest_piece = self.smallest_piece(event).max(amount / MOST_PIECES);
        while let Some(mut current) = unfinished.pop() {
            self.follow_single_calls(&mut current);
            let calls = &self.dump.contexts[current.context].callers;
            let depth = current.route.calls.len();
            // If several contexts call this one, they differ only in their outermost function, which this context
            // does not record. So the route is certain for only `self.callers` more calls.
            if calls.iter().any(|call| call.caller != calls[0].caller) {
                current.most_calls = current.most_calls.min(depth + self.callers);
            }
            if calls.is_empty() || depth >= current.most_calls {
                let end = if calls.is_empty() { StackEnd::Root } else { StackEnd::SimulatedDepth };
                finished.push(Route { end, ..current.route });
                continue;
            }
            let unassigned = self
                .unassigned
                .entry((current.context, event))
                .or_insert_with(|| calls.iter().map(|call| self.dump.count(call.cost, event)).collect());
            divide(current.route.amount, unassigned, smallest_piece, &mut pieces);
            while let Some(Piece { index, amount }) = pieces.pop() {
                let call = calls[index];
                let mut calls = if pieces.is_empty() {
                    std::mem::take(&mut current.route.calls)
                } else {
                    current.route.calls.clone()
                };
                calls.push(Instruction::of(call));
                let route = Route { calls, amount, end: StackEnd::Root };
                unfinished.push(PartialRoute { route, context: call.caller, most_calls: current.most_calls });
            }
        }
        finished
    }

    /// Follows the route outward for as long as there is nothing to divide.
    fn follow_single_calls(&self, partial: &mut PartialRoute) {
        while let Some(call) = self.only_calls[partial.context]
            && partial.route.calls.len() < partial.most_calls
        {
            partial.route.calls.push(call);
            partial.context = call.context;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// An index into the shares that were given to `divide`.
    pub index: usize,
    pub amount: u64,
}

/// Divides `amount` in proportion to `shares`, and subtracts each piece from its share. A piece under `smallest` is
/// added to the piece of the largest share. That share then shrinks faster, so later calls give more to the others.
///
/// The result replaces the contents of `pieces`, so that no call allocates.
pub fn divide(amount: u64, shares: &mut [u64], smallest: u64, pieces: &mut Vec<Piece>) {
    let largest = (0..shares.len()).max_by_key(|index| shares[*index]).unwrap_or(0);
    let mut rest = amount;
    pieces.clear();
    if amount > smallest && shares[largest] > 0 {
        let total: u128 = shares.iter().map(|share| u128::from(*share)).sum();
        for (index, share) in shares.iter().enumerate() {
            let amount = (u128::from(amount) * u128::from(*share) / total) as u64;
            if index != largest && amount >= smallest {
                pieces.push(Piece { index, amount });
                rest -= amount;
            }
        }
    }
    pieces.push(Piece { index: largest, amount: rest });
    for piece in pieces {
        shares[piece.index] = shares[piece.index].saturating_sub(piece.amount);
    }
}

#[cfg(test)]
mod tests {
    use super::super::SimulatedEvent;
    use super::super::dump::DumpReader;
    use super::*;

    /// Returns each route to the last context as (call addresses, end, amount).
    fn routes(body: &str, callers: u32, amount: u64) -> Vec<(Vec<u64>, StackEnd, u64)> {
        let events =
            [SimulatedEvent { name: String::new(), generic_name: "instructions", counters: &["Ir"] }];
        let text =
            format!("thread: 1\nevents: Ir\nob=(1) app\n{}\ntotals: {amount}\n", body.replace("; ", "\n"));
        let dump = DumpReader::new(text.as_bytes(), &events).next_dump().unwrap().unwrap();
        let routes = Router::new(&dump, callers).routes_to(dump.contexts.len() - 1, 0, amount);
        let plain =
            |route: Route| (route.calls.iter().map(|call| call.address).collect(), route.end, route.amount);
        let mut routes: Vec<(Vec<u64>, _, _)> = routes.into_iter().map(plain).collect();
        routes.sort();
        routes
    }

    #[test]
    fn two_calls_from_one_function_get_their_own_costs() {
        let body = "fn=(1) main; cfn=(2) work; calls=1 0x90; 0x10 300; cfn=(2); calls=1 0x90; +16 700";
        assert_eq!(
            routes(body, 4, 1000),
            [(vec![0x10], StackEnd::Root, 300), (vec![0x20], StackEnd::Root, 700)]
        );
    }

    #[test]
    fn callers_beyond_the_depth_are_kept_only_while_there_is_no_choice() {
        let a = "fn=(1) a; cfn=(2) middle'a; calls=1 0; 0x10 40";
        let b = "fn=(3) b; cfn=(4) middle'b; calls=1 0; 0x20 60";
        let from_a = "fn=(2); cfn=(5) leaf'middle; calls=1 0; 0x30 40";
        let from_b = "fn=(4); cfn=(5); calls=1 0; 0x30 60";
        assert_eq!(routes(&[a, from_a].join("; "), 1, 40), [(vec![0x30, 0x10], StackEnd::Root, 40)]);
        let cut = |amount| (vec![0x30], StackEnd::SimulatedDepth, amount);
        assert_eq!(routes(&[a, b, from_a, from_b].join("; "), 1, 100), [cut(40), cut(60)]);
    }

    #[test]
    fn a_function_that_calls_itself_appears_once() {
        let body = "fn=(1) main; cfn=(2) walk; calls=1 0; 0x10 50; fn=(2); cfn=(2); calls=9 0; 0x30 400";
        assert_eq!(routes(body, 4, 50), [(vec![0x10], StackEnd::Root, 50)]);
    }

    #[test]
    fn small_costs_that_are_not_divided_still_add_up_to_each_share() {
        let mut shares = [300, 700];
        let mut sums = [0, 0];
        let mut pieces = Vec::new();
        for _ in 0..100 {
            divide(10, &mut shares, 50, &mut pieces);
            for piece in &pieces {
                sums[piece.index] += piece.amount;
            }
        }
        assert_eq!(sums, [300, 700]);
    }
}
