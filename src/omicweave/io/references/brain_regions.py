"""Region names and volume labels of the AAL and Desikan-Killiany atlases."""

from typing import Literal

AtlasName = Literal["aal", "desikan_killiany"]

_AAL_BILATERAL = """
    Precentral Frontal_Sup Frontal_Sup_Orb Frontal_Mid Frontal_Mid_Orb Frontal_Inf_Oper
    Frontal_Inf_Tri Frontal_Inf_Orb Rolandic_Oper Supp_Motor_Area Olfactory Frontal_Sup_Medial
    Frontal_Med_Orb Rectus Insula Cingulum_Ant Cingulum_Mid Cingulum_Post Hippocampus
    ParaHippocampal Amygdala Calcarine Cuneus Lingual Occipital_Sup Occipital_Mid Occipital_Inf
    Fusiform Postcentral Parietal_Sup Parietal_Inf SupraMarginal Angular Precuneus
    Paracentral_Lobule Caudate Putamen Pallidum Thalamus Heschl Temporal_Sup Temporal_Pole_Sup
    Temporal_Mid Temporal_Pole_Mid Temporal_Inf Cerebelum_Crus1 Cerebelum_Crus2 Cerebelum_3
    Cerebelum_4_5 Cerebelum_6 Cerebelum_7b Cerebelum_8 Cerebelum_9 Cerebelum_10
"""
_AAL_VERMIS_LOBULES = ("1_2", "3", "4_5", "6", "7", "8", "9", "10")
_FREESURFER_CORTEX = """
    bankssts caudalanteriorcingulate caudalmiddlefrontal cuneus entorhinal fusiform
    inferiorparietal inferiortemporal isthmuscingulate lateraloccipital lateralorbitofrontal
    lingual medialorbitofrontal middletemporal parahippocampal paracentral parsopercularis
    parsorbitalis parstriangularis pericalcarine postcentral posteriorcingulate precentral
    precuneus rostralanteriorcingulate rostralmiddlefrontal superiorfrontal superiorparietal
    superiortemporal supramarginal frontalpole temporalpole transversetemporal insula
"""
_FREESURFER_SUBCORTEX = "thalamusproper caudate putamen pallidum accumbensarea hippocampus amygdala"


def get_region_labels(atlas: AtlasName) -> dict[str, int]:
    """Map each region name of `atlas` to its label. Cortical regions come first."""
    if atlas == "aal":
        names = [f"{name}_{hemisphere}" for name in _AAL_BILATERAL.split() for hemisphere in "LR"]
        names += [f"Vermis_{lobule}" for lobule in _AAL_VERMIS_LOBULES]
        return {name: label for label, name in enumerate(names, start=1)}
    cortex, subcortex = _FREESURFER_CORTEX.split(), _FREESURFER_SUBCORTEX.split()
    names = [f"{hemisphere}_{name}" for hemisphere in ("lh", "rh") for name in cortex + subcortex]
    labels = {name: label for label, name in enumerate([*names, "brainstem"], start=1)}
    return {name: labels[name] for name in names if name[3:] in cortex} | labels
