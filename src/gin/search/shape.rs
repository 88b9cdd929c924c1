//! Conditions whose verdict we can tell without the opclass.
//!
//! To ask it takes a look at every term, for every row. That is too slow for a list of thousands.

use pgrx::pg_sys as sys;

use crate::pg::data::function::Function;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::query::{Condition, TextQuery};

/// With fewer terms, an extension's function is not worth looking up.
const MANY_TERMS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A row needs one term that is not a NULL key, and all such rows get the same verdict.
    Any,
    /// A row needs every term.
    All,
    Other,
}

/// It goes by the function that judges rows, and by the strategy numbers that this function knows.
pub fn shape(gin: &Gin, condition: &Condition) -> Shape {
    if condition.considers_all_rows() {
        return Shape::Other;
    }
    let shape = match (condition.judge(gin).to_u32(), condition.strategy()) {
        // && and <@, then @> and =.
        (sys::F_GINARRAYTRICONSISTENT, 1 | 3) => Shape::Any,
        (sys::F_GINARRAYTRICONSISTENT, 2 | 4) => Shape::All,
        // ?|, then @> and ?&.
        (sys::F_GIN_TRICONSISTENT_JSONB, 10) => Shape::Any,
        (sys::F_GIN_TRICONSISTENT_JSONB, 7 | 11) => Shape::All,
        (sys::F_GIN_TRICONSISTENT_JSONB_PATH, 7) => Shape::All,
        (sys::FirstNormalObjectId.., strategy) if condition.len() >= MANY_TERMS => {
            Function(condition.judge(gin))
                .symbol()
                .map_or(Shape::Other, |it| of_extension(&it, strategy))
        }
        _ => condition.text_query(gin).map_or(Shape::Other, of_text_query),
    };
    if shape == Shape::All && condition.has_hidden_term() { Shape::Other } else { shape }
}

fn of_extension(symbol: &str, strategy: u16) -> Shape {
    match (symbol, strategy) {
        // && and <@, then = and @>.
        ("ginint4_consistent", 3 | 8) => Shape::Any,
        ("ginint4_consistent", 6 | 7) => Shape::All,
        // ?|, then @> and ?&.
        ("gin_consistent_hstore", 10) => Shape::Any,
        ("gin_consistent_hstore", 7 | 11) => Shape::All,
        // LIKE, ILIKE and =.
        ("gin_trgm_triconsistent", 3 | 4 | 11) => Shape::All,
        _ => Shape::Other,
    }
}

fn of_text_query(query: TextQuery) -> Shape {
    match query {
        TextQuery { has_not: false, has_and: false, has_weight: false, .. } => Shape::Any,
        TextQuery { has_not: false, has_or: false, .. } => Shape::All,
        _ => Shape::Other,
    }
}
