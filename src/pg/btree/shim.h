/* btree/insert.c */
typedef struct BriskBtree
{
	Relation	table;
	Relation	index;
	void	   *key;
} BriskBtree;

void	   *brisk_btree_key(Relation index);
BlockNumber brisk_btree_locate_tuples(const BriskBtree *tree, IndexTuple *next, IndexTuple end);
BlockNumber brisk_btree_locate_row(const BriskBtree *tree, const Datum *values, const bool *isnull);
void		brisk_btree_add(Relation index, Buffer leaf, IndexTuple tuple, OffsetNumber offset, uint16 position);
IndexTuple	brisk_btree_fill_leaf(const BriskBtree *tree, IndexTuple tuple, IndexTuple end, bool is_unchanged,
								  bool *is_overfull);

/* btree/build.c */
typedef struct BriskBtreePlan
{
	void	   *key;
	int			fillfactor;
	bool		is_all_equal_image;
	bool		wants_posting_lists;
} BriskBtreePlan;

BriskBtreePlan brisk_btree_plan(Relation index);
IndexTuple	brisk_btree_separate(Relation index, IndexTuple left, IndexTuple right, void *key);
void		brisk_btree_refuse_duplicate(Relation table, Relation index, Datum *values, bool *isnull);
