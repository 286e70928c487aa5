#!/bin/bash
#SBATCH --job-name=finetune
#SBATCH --account=chemistry
#SBATCH --partition=a100
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=16
#SBATCH --mem=96G
#SBATCH --time=04:00:00

srun python train.py
