//! What the catalog says of a foreign key, and the parent's side of its check.

use std::ptr::null_mut;

use super::handle::{Held, Lock};
use super::index::Index;
use super::table::{ColumnNumber, Table};
use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::data::memory::Memory;
use crate::pg::ffi::sys;
use crate::pg::ffi::syscache::{with_row, with_row_of};

pub struct ForeignKey {
    pub parent: Oid,
    /// The parent's index on the referenced columns.
    pub index: Oid,
    /// In the order of the parent's columns.
    pub pairs: Vec<Pair>,
}

#[derive(Clone, Copy)]
pub struct Pair {
    pub child: ColumnNumber,
    pub parent: ColumnNumber,
    /// The equality of the parent's value, on the left, and the child's.
    pub operator: Oid,
}

impl ForeignKey {
    /// `None` if the constraint is gone, or is of another kind.
    pub fn read(constraint: Oid) -> Option<Self> {
        const MOST: usize = sys::INDEX_MAX_KEYS as usize;
        let (mut count, mut children, mut parents) = (0, [0; MOST], [0; MOST]);
        let mut operators = [sys::InvalidOid; MOST];
        // SAFETY: that is the cache of `pg_constraint`, and each array has room for any key.
        let form = unsafe {
            let row =
                sys::SearchSysCache1(sys::SysCacheIdentifier::CONSTROID as i32, constraint.into());
            with_row(row, |form: &sys::FormData_pg_constraint, _| {
                (form.contype as u8 == b'f').then(|| {
                    let (children, parents, operators) =
                        (children.as_mut_ptr(), parents.as_mut_ptr(), operators.as_mut_ptr());
                    sys::DeconstructFkConstraintRow(
                        row,
                        &mut count,
                        children,
                        parents,
                        operators,
                        null_mut(),
                        null_mut(),
                        null_mut(),
                        null_mut(),
                    );
                    (form.confrelid, form.conindid)
                })
            })
        };
        let (parent, index) = form??;
        let pair =
            |at: usize| Pair { child: children[at], parent: parents[at], operator: operators[at] };
        let mut pairs = Vec::from_iter((0..count as usize).map(pair));
        pairs.sort_by_key(|pair| pair.parent);
        Some(Self { parent, index, pairs })
    }
}

/// An operator, as the catalog describes it.
pub struct Operator {
    pub left: Oid,
    pub right: Oid,
    schema: Oid,
    function: Oid,
}

impl Operator {
    pub fn read(oid: Oid) -> Option<Self> {
        let describe = |own: &sys::FormData_pg_operator| Self {
            left: own.oprleft,
            right: own.oprright,
            schema: own.oprnamespace,
            function: own.oprcode,
        };
        // SAFETY: that is the cache of `pg_operator`, by OID.
        unsafe { with_row_of(sys::SysCacheIdentifier::OPEROID, oid, describe) }
    }

    /// Whether it takes values of this type on its right as they are stored.
    pub fn takes(&self, operand_type: Oid) -> bool {
        // SAFETY: the lookup raises an error for a type that does not exist.
        unsafe { sys::IsBinaryCoercible(operand_type, self.right) }
    }
}

/// Whether a role has a right on a schema or on a function.
fn has_right(role: Oid, catalog: Oid, object: Oid, right: u32) -> bool {
    // SAFETY: the lookups raise an error for an object that does not exist.
    let verdict = unsafe {
        #[cfg(feature = "pg15")]
        match catalog {
            sys::NamespaceRelationId => sys::pg_namespace_aclcheck(object, role, right),
            _ => sys::pg_proc_aclcheck(object, role, right),
        }
        #[cfg(not(feature = "pg15"))]
        sys::object_aclcheck(catalog, object, role, right.into())
    };
    verdict == sys::AclResult::ACLCHECK_OK
}

impl Table {
    /// Opens a table with the lock of SELECT FOR SHARE, for the rest of the transaction. `None` if it is gone.
    #[inline]
    pub fn open_to_share_rows<'a>(oid: Oid, _: Memory<'a>) -> Option<Held<'a, Self>> {
        // SAFETY: it is locked as it is opened, and closed before the server's call to us ends.
        unsafe {
            let raw = sys::try_relation_open(oid, Lock::SelectForShare as i32);
            Some(Held::adopt(raw.as_mut()?, None, Self::new))
        }
    }

    /// The same for one of its indexes.
    #[inline]
    pub fn open_index_to_share_rows(&self, oid: Oid) -> Option<Held<'_, Index>> {
        // SAFETY: as above, and it is used only if it is an index.
        unsafe {
            let raw = sys::try_relation_open(oid, Lock::SelectForShare as i32);
            let index = Held::adopt(raw.as_mut()?, None, Index::new);
            (!(*raw).rd_index.is_null() && index.table() == self.oid()).then_some(index)
        }
    }

    /// Whether its owner has every right that it takes to find its rows by these operators, and to lock them. Rights
    /// on single columns do not count.
    pub fn lets_owner_lock_rows(&self, operators: &[Operator]) -> bool {
        let (owner, rights) = (self.owner(), (sys::ACL_SELECT | sys::ACL_UPDATE) as sys::AclMode);
        let may_use = |schema| has_right(owner, sys::NamespaceRelationId, schema, sys::ACL_USAGE);
        let may_call = |it: &Operator| {
            may_use(it.schema)
                && has_right(owner, sys::ProcedureRelationId, it.function, sys::ACL_EXECUTE)
        };
        // SAFETY: the table is open.
        let (held, schema) = unsafe {
            let held =
                sys::pg_class_aclmask(self.oid(), owner, rights, sys::AclMaskHow::ACLMASK_ALL);
            (held, (*(*self.0).rd_rel).relnamespace)
        };
        held == rights && may_use(schema) && operators.iter().all(may_call)
    }

    pub fn forces_row_security(&self) -> bool {
        // SAFETY: the table is open.
        unsafe { (*(*self.0).rd_rel).relforcerowsecurity }
    }

    /// A column's declared type, its collation, and that type's own collation.
    pub fn column_type(&self, number: ColumnNumber) -> [Oid; 3] {
        // SAFETY: the table is open, and the first call checks that it has the column.
        unsafe {
            let column = *descriptor::column((*self.0).rd_att, number as usize - 1);
            [column.atttypid, column.attcollation, sys::get_typcollation(column.atttypid)]
        }
    }
}

impl Index {
    /// Whether this is the equality of a B-tree's key column.
    pub fn has_equality(&self, column: usize, operator: Oid) -> bool {
        // SAFETY: the lookup returns zero for an operator that the family lacks.
        let strategy = unsafe { sys::get_op_opfamily_strategy(operator, self.family(column)) };
        self.is_btree() && strategy as u32 == sys::BTEqualStrategyNumber
    }

    /// The key column that holds this column of the table.
    pub fn position_of(&self, number: ColumnNumber) -> Option<usize> {
        self.table_columns().take(self.key_columns()).position(|it| it == Some(number as usize - 1))
    }
}
