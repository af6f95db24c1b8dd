"""Operations on any tree: traversal, queries, matching, tau modes, the kinematic fit and `vector` behaviour."""
