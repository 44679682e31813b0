"""`rewardsmith audit`: find the cheap ways to earn a recipe's reward. Start reading at audit.py."""
