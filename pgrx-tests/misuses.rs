//! Code that would be unsound, and so must not compile. `make lint` compiles it, and expects just the
//! errors that the comments name.

use crate::pg::data::memory::{Arena, Memory, Scratch, with_temporary_memory};
use crate::pg::data::row::Row;
use crate::pg::data::value::{Storage, Value};
use crate::pg::exec::statement::Statement;
use crate::pg::gin::calls::Gin;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::buffer::Locked;

fn a_word_becomes_a_reference() {
    Value::from_datum(8.into(), Storage::Varlena); //~ E0624
}

fn a_value_outlives_the_reset_of_its_scratch(scratch: &mut Scratch) {
    let value = scratch.lend(|memory| Value::from_varlena(memory, b"text"));
    scratch.run(|| ()); //~ E0499
    value.stored();
}

fn a_value_outlives_its_arena() {
    let arena = Arena::new();
    let value = Value::from_varlena(arena.memory(), b"text");
    drop(arena); //~ E0505
    value.stored();
}

fn a_value_leaves_a_temporary_context() {
    with_temporary_memory(|memory| Value::from_varlena(memory, b"text")); //~ lifetime
}

fn the_current_context_is_kept() {
    Memory::current(|memory| memory); //~ lifetime
}

fn a_tuple_outlives_the_lock_on_its_page(index: &Index) {
    let locked = Locked::share(index, 0);
    let tuple = locked.page().tuple(1);
    drop(locked); //~ E0505
    tuple.tid();
}

fn a_value_outlives_its_row(row: Row) -> Option<Value<'static>> {
    row.get(0) //~ lifetime
}

fn support_functions_outlive_their_index(index: &Index) -> Gin<'static> {
    Gin::new(index) //~ lifetime
}

fn a_table_outlives_the_statement_that_keeps_it(table: &Table) {
    Statement::of_copy(|statement| statement.keep_table(table)); //~ lifetime
}
