import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from omicweave.core.alleles import ALLELE_COLUMNS, BASE_COMPLEMENTS
from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.datasets import Artifact, Layers
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.predict import load_model, score_files
from reference.genotype_files import write_genotypes
from tests.predict.helpers import (
    assert_same_scores,
    build_training_cohort,
    fit_fast_weave,
    load_inputs,
    make_layer_entries,
    score_directory,
)
from tests.project_helpers import run_command

NOT_RUN = Skipped("Not run.")


@pytest.fixture
def proteins(new_directory):
    return pd.read_csv(new_directory / "protein.csv", index_col=0)


def write_csv(table, path):
    table.to_csv(path)
    return path


def write_variant_file(path, calls, snps, subjects):
    table = snps.rename(columns=lambda name: name.removesuffix("_allele"))
    return write_genotypes(path, calls, table.reset_index(names="name"), subjects)


def score_with_models(model, association_model, directory, **overrides):
    subjects, layers = load_inputs(directory, **overrides)
    return score_files(model, association_model, layers, subjects, None, PredictionParameters())


def test_training_files_reproduce_training_scores(
    model, association_model, study_directory, training_cohort
):
    table, *_, variates = score_with_models(model, association_model, study_directory)
    np.testing.assert_allclose(
        table["predicted"], model.predict_outcome(training_cohort)[:, 0], atol=2e-6
    )
    expected = association_model.transform(training_cohort)
    assert expected["interaction"].std() > 0
    used = variates["layers_used"] == training_cohort.patterns
    assert used.mean() > 0.9
    np.testing.assert_allclose(
        variates[expected.columns][used], expected[used.to_numpy()], atol=1e-5
    )


def test_training_preprocessing_is_reapplied(study_directory, training_cohort, tmp_path):
    counts = (2 ** pd.read_csv(study_directory / "rna.tsv", sep="\t", index_col=0) * 50).round()
    dna = training_cohort.layers["dna"]
    dosages = pd.DataFrame(2 - dna.read(), training_cohort.subjects, dna.features.index)[
        dna.observed_mask
    ]
    rna = write_csv(counts, tmp_path / "counts.csv")
    for components, files in ((0, {"dna": write_csv(dosages, tmp_path / "dosages.csv")}), (2, {})):
        cohort = build_training_cohort(study_directory, components, rna=rna, **files)
        assert set(cohort.layers["rna"].features["scale"]) == {"log2"}
        model = fit_fast_weave(cohort, max_features=100)
        table = score_directory(model, study_directory, rna=rna, **files).subjects
        np.testing.assert_allclose(
            table["predicted"], model.predict_outcome(cohort)[:, 0], atol=1e-5
        )


@pytest.mark.parametrize("file_format", ["vcf", "raw", "pgen"])
def test_scores_are_invariant_to_genotype_format(
    model, new_directory, new_cohort, tmp_path, file_format
):
    dna = new_cohort.layers["dna"]
    snps, subjects = dna.features, new_cohort.subjects[dna.observed_mask]
    counts = pd.DataFrame(dna.read()[dna.observed_mask], subjects, snps.index)
    file = tmp_path / f"new.{file_format}"
    if file_format == "pgen":
        write_variant_file(file, counts.to_numpy(), snps, list(subjects))
    elif file_format == "raw":
        pedigree = {"FID": subjects, "IID": subjects, "PAT": 0, "MAT": 0, "SEX": 0, "PHENOTYPE": -9}
        swapped = (2 - counts).set_axis(snps.index + "_" + snps["other_allele"], axis=1)
        pd.DataFrame(pedigree, subjects).join(swapped).to_csv(
            file, sep=" ", index=False, na_rep="NA"
        )
    else:
        sites = {"#CHROM": "chr" + snps["chromosome"], "POS": snps["position"], "ID": "."}
        sites |= {"REF": snps["counted_allele"], "ALT": snps["other_allele"]}
        sites |= {"QUAL": ".", "FILTER": ".", "INFO": ".", "FORMAT": "GT"}
        calls = counts.T.map(lambda count: {2: "0/0", 1: "0/1", 0: "1/1"}.get(count, "./."))
        header = '##fileformat=VCFv4.2\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
        file.write_text(header + pd.DataFrame(sites).join(calls).to_csv(sep="\t", index=False))
    assert_same_scores(
        score_directory(model, new_directory, dna=file), score_directory(model, new_directory)
    )


def test_single_subject_genotype_file_matches_batch_score(
    study_directory, new_directory, new_cohort, tmp_path
):
    model = fit_fast_weave(build_training_cohort(study_directory, components=2), max_features=100)
    batch_predictions = score_directory(model, new_directory).subjects["predicted"]
    dna = new_cohort.layers["dna"]
    row = dna.observed_mask.argmax()
    calls, snps = dna.read()[[row]], dna.features.copy()
    # Different variant IDs, opposite strand, and PLINK's code 0 for an unobserved allele.
    flips = snps["counted_allele"].map(BASE_COMPLEMENTS) != snps["other_allele"]
    snps.loc[flips, ALLELE_COLUMNS] = snps.loc[flips, ALLELE_COLUMNS].map(BASE_COMPLEMENTS.get)
    snps.loc[calls[0] == 0, "counted_allele"] = "0"
    snps.loc[calls[0] == 2, "other_allele"] = "0"
    snps.index = "chip_" + snps.index
    file = write_variant_file(tmp_path / "one.bed", calls, snps, [new_cohort.subjects[row]])
    single_predictions = score_directory(model, new_directory, dna=file).subjects["predicted"]
    assert single_predictions[row] == pytest.approx(batch_predictions[row], abs=2e-6)


def score_without_subject_table(model, directory, **overrides):
    layers = Layers(members=make_layer_entries(directory, **overrides)).load()
    return score_files(model, NOT_RUN, layers, None, None, PredictionParameters())[0].set_index(
        "subject"
    )


def test_single_subject_without_subject_table_matches_batch_score(
    model, new_directory, proteins, tmp_path, caplog
):
    rna = pd.read_csv(new_directory / "rna.tsv", sep="\t", index_col=0)
    subject = rna.columns.intersection(proteins.index)[0]
    all_predictions = score_without_subject_table(model, new_directory, dna=None)
    assert "'age', 'sex' are not in `new_subjects`" in caplog.text
    for orient in (lambda table: table, pd.DataFrame.transpose):
        files = {
            "rna": write_csv(orient(rna[[subject]][::-1]), tmp_path / "rna.csv"),
            "protein": write_csv(orient(proteins.loc[[subject]]), tmp_path / "protein.csv"),
        }
        single_predictions = score_without_subject_table(model, new_directory, dna=None, **files)[
            "predicted"
        ]
        assert single_predictions.to_dict() == {
            subject: pytest.approx(all_predictions["predicted"][subject], abs=2e-6)
        }


def test_id_column_is_detected_without_subject_table(model, new_directory, proteins, tmp_path):
    file = tmp_path / "protein.csv"
    proteins.assign(person=proteins.index).to_csv(file, index=False)
    pd.testing.assert_frame_equal(
        score_without_subject_table(model, new_directory, protein=file),
        score_without_subject_table(model, new_directory),
    )
    proteins.to_csv(file, index=False)
    with pytest.raises(UserError, match="it starts with a feature; set `id`"):
        score_without_subject_table(model, new_directory, protein=file)


def test_input_problems_are_logged(model, new_directory, proteins, tmp_path, caplog):
    proteins.iloc[-1, 0] = 777
    renamed = proteins.rename(index={proteins.index[0]: "unknown"})
    score_directory(model, new_directory, protein=write_csv(renamed, tmp_path / "protein.csv"))
    assert "1 samples are not scored (not in the subject table)" in caplog.text
    assert f"'{proteins.columns[0]}' have values over 20 training standard" in caplog.text


def test_omitted_layer_equals_empty_layer(model, new_directory, proteins, tmp_path):
    full, omitted = (
        score_directory(model, new_directory),
        score_directory(model, new_directory, protein=None),
    )
    empty = score_directory(
        model, new_directory, protein=write_csv(proteins * np.nan, tmp_path / "empty.csv")
    )
    pd.testing.assert_frame_equal(omitted.subjects, empty.subjects)
    no_layer = full.subjects["layers_used"] == "protein"
    assert no_layer.any()
    assert omitted.subjects["predicted"].isna().tolist() == no_layer.tolist()
    assert set(omitted.subjects["layers_used"]) <= {"", "dna", "rna", "dna+rna"}
    assert not omitted.contributions["subject"].isin(omitted.subjects["subject"][no_layer]).any()


def test_scores_are_invariant_to_column_layout(model, new_directory, proteins, tmp_path):
    extras = {f"extra{j}": j + proteins.iloc[:, j] for j in range(5)}
    file = write_csv(proteins.iloc[::-1, ::-1].assign(**extras), tmp_path / "reversed.csv")
    assert_same_scores(
        score_directory(model, new_directory, protein=file), score_directory(model, new_directory)
    )


def test_missing_features_warn_or_raise_by_coverage(model, new_directory, tmp_path, caplog):
    rna = pd.read_csv(new_directory / "rna.tsv", sep="\t", index_col=0)
    result = score_directory(model, new_directory, rna=write_csv(rna[1:], tmp_path / "most.csv"))
    assert result.features.query("status == 'missing'")["feature"].tolist() == [rna.index[0]]
    assert f"are missing, and are mean-imputed: '{rna.index[0]}'" in caplog.text
    with pytest.raises(UserError, match="12 of the model's 60 features, a coverage of 20%"):
        score_directory(model, new_directory, rna=write_csv(rna[:12], tmp_path / "few.csv"))


def test_unknown_layer_raises_only_if_misnamed(model, new_directory, caplog):
    subjects, layers = load_inputs(new_directory)
    score_files(
        model, NOT_RUN, layers | {"more": layers["rna"]}, subjects, None, PredictionParameters()
    )
    assert "ignores 'more'" in caplog.text
    layers["rnaseq"] = layers.pop("rna")
    with pytest.raises(UserError, match="no layer 'rnaseq'; rename it to one of 'dna', 'protein'"):
        score_files(model, NOT_RUN, layers, subjects, None, PredictionParameters())


def test_scoring_requires_at_least_one_model(model, association_model, new_directory):
    assert score_with_models(model, NOT_RUN, new_directory)[3] == NOT_RUN
    *outcome_tables, variates = score_with_models(NOT_RUN, association_model, new_directory)
    assert outcome_tables == [NOT_RUN] * 3
    assert variates["score"].notna().all()
    with pytest.raises(UserError, match="no model to score with"):
        score_with_models(NOT_RUN, NOT_RUN, new_directory)
    with pytest.raises(UserError, match="`model` has the wrong model type"):
        score_with_models(association_model, NOT_RUN, new_directory)


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("arrays.safetensors", lambda data: data[:-9], "truncated"),
        ("value.json", lambda data: data[:-9], "truncated"),
        ("value.json", lambda data: b'{"model_type": "bert"}', "not written by omicweave"),
        ("value.json", lambda data: data.replace(b'"weave"', b'"x"'), "cannot read .* type 'x'"),
    ],
)
def test_corrupt_or_foreign_model_raises(model, tmp_path, file, corrupt, message):
    store.save(model, tmp_path)
    (tmp_path / file).write_bytes(corrupt((tmp_path / file).read_bytes()))
    with pytest.raises(UserError, match=f"{file}: .*{message}"):
        load_model(tmp_path)


def test_loading_non_model_raises(tmp_path):
    store.save(pd.DataFrame({"x": [1]}), tmp_path)
    with pytest.raises(UserError, match="contains a DataFrame, not a fitted model"):
        load_model(tmp_path)
    with pytest.raises(UserError, match="no such directory"):
        load_model(tmp_path / "value.json")


def test_external_site_needs_no_training_data(model, association_model, new_directory, tmp_path):
    site = tmp_path / "site"
    shutil.copytree(new_directory, site)
    store.save(model, site / "model")
    store.save(association_model, site / "associations")
    assert b"SIM0" not in b"".join(path.read_bytes() for path in site.glob("*/*"))
    catalog = {
        "model": {"filepath": "model"},
        "macbxdp_model": {"filepath": "associations"},
        "new_subjects": {"filepath": "clinical.csv"},
        "new_layers": {"members": make_layer_entries(Path(), protein=None)},
    }
    (site / "catalog.yml").write_text(yaml.safe_dump(catalog))
    (site / "globals.yml").write_text(f"output_dir: {tmp_path.as_posix()}/out")

    def run_prediction():
        command = ["-m", "kedro", "run", "--env", str(site), "--pipelines", "prediction"]
        root = Path(__file__).parents[2]
        return subprocess.run([sys.executable, *command], cwd=root, capture_output=True, text=True)

    completed = run_prediction()
    assert completed.returncode == 0, completed.stderr
    results = tmp_path / "out" / "results"
    table = pd.read_csv(results / "new_predictions.csv")
    expected = score_directory(model, new_directory, protein=None).subjects
    np.testing.assert_allclose(table["predicted"], expected["predicted"], atol=2e-6)
    assert len(pd.read_csv(results / "new_associations.csv")) == len(table)

    (site / "model" / "arrays.safetensors").write_bytes(b"")
    failed = run_prediction()
    assert failed.returncode == 1
    assert "arrays.safetensors: truncated" in failed.stderr and "Traceback" not in failed.stderr
    pd.testing.assert_frame_equal(pd.read_csv(results / "new_predictions.csv"), table)


def test_stale_model_logs_warning(model, new_directory, tmp_path):
    catalog = {"new_layers": {"members": make_layer_entries(new_directory, dna=None)}}
    (tmp_path / "catalog.yml").write_text(yaml.safe_dump(catalog))
    (tmp_path / "globals.yml").write_text("output_dir: out")
    artifact = Artifact(str(tmp_path / "out/06_models/model"), str(tmp_path / "out/results/model"))
    artifact.pending_lineage = {"inputs": {"layers": "deleted files", "params:study": "other"}}
    artifact.save(model)
    output = run_command(tmp_path, "omicweave run --env ./ --pipelines prediction")
    assert "was fitted with different parameters ('study')" in output
    assert (tmp_path / "out/results/new_predictions.csv").exists()
