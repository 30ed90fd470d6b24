from scipy import special

erf, erfinv, gamma, gammaln = special.erf, special.erfinv, special.gamma, special.gammaln
