"""Search vendor catalogues, shard by shard, for a substructure."""

import random

from rdkit import Chem
from rdkit.Chem import rdSubstructLibrary

LINKS = ["C", "CC", "C(=O)N", "CO", "C(F)", "c1ccc(cc1)", "C1CCN(CC1)", "C(C)"]


def catalogue_shard(rng, size=5000):
    return ["C" + "".join(rng.choices(LINKS, k=9)) + "C" for _ in range(size)]


def first_hits(smiles, query):
    holder = rdSubstructLibrary.CachedTrustedSmilesMolHolder()
    for entry in smiles:
        holder.AddSmiles(entry)
    library = rdSubstructLibrary.SubstructLibrary(holder)
    return [smiles[index] for index in library.GetMatches(query, maxResults=12, numThreads=1)]


def main():
    rng = random.Random(0)
    query = Chem.MolFromSmarts("C(=O)Nc1ccccc1")
    shortlist = []
    for _ in range(600):
        shortlist.extend(first_hits(catalogue_shard(rng), query)[:3])
    print(len(shortlist), "compounds, such as", shortlist[0])


if __name__ == "__main__":
    main()
