namespace Waypost.Messaging;

public enum MessagePriority { Lowest, VeryLow, Low, Normal, AboveNormal, High, VeryHigh, Highest }

public enum MessageType { Acknowledgment = 1, Normal = 2, Report = 3 }

/// <summary>The operation is a transaction of its own. Only <see cref="Automatic"/> looks at a <c>TransactionScope</c>.</summary>
public enum MessageQueueTransactionType
{
    None = 0,
    Automatic = 1,
#pragma warning disable CA1720 // System.Messaging's name.
    Single = 3,
#pragma warning restore CA1720
}

public enum MessageQueueTransactionStatus { Aborted, Committed, Initialized, Pending }

public enum MessageLookupAction { Current = 0, Next = 1, Previous = 2, First = 4, Last = 8 }

public enum PeekAction { Current = int.MinValue, Next = int.MinValue + 1 }

public enum QueueAccessMode { Receive = 1, Send = 2, SendAndReceive = 3, Peek = 32, ReceiveAndAdmin = 129, PeekAndAdmin = 160 }

public enum EncryptionRequired { None, Optional, Body }

public enum EncryptionAlgorithm { None = 0, Rc2 = 0x6602, Rc4 = 0x6801 }

public enum HashAlgorithm { None = 0, Md2 = 0x8001, Md4 = 0x8002, Md5 = 0x8003, Sha = 0x8004, Mac = 0x8005, Sha256 = 0x800C, Sha384 = 0x800D, Sha512 = 0x800E }

public enum CryptographicProviderType { None, RsaFull, RsqSig, Dss, Fortezza, MicrosoftExchange, Ssl, SttMer, SttAcq, SttBrnd, SttRoot, SttIss }

[Flags]
public enum AcknowledgeTypes
{
    None = 0,
    PositiveArrival = 1,
    PositiveReceive = 2,
    NotAcknowledgeReachQueue = 4,
    FullReachQueue = 5,
    NegativeReceive = 8,
    NotAcknowledgeReceive = 12,
    FullReceive = 14,
}

/// <summary>
/// What became of a message. Waypost waits where MSMQ gave up, so it never reports those from
/// <see cref="BadDestinationQueue"/> on.
/// </summary>
public enum Acknowledgment
{
    None = 0,
    ReachQueue = 0x0002,
    Receive = 0x4000,
    Purged = 0x8001,
    ReachQueueTimeout = 0x8002,
    QueueExceedMaximumSize = 0x8003,
    QueueDeleted = 0xC000,
    QueuePurged = 0xC001,
    ReceiveTimeout = 0xC002,
    ReceiveRejected = 0xC004,
    BadDestinationQueue = 0x8000,
    AccessDenied = 0x8004,
    HopCountExceeded = 0x8005,
    BadSignature = 0x8006,
    BadEncryption = 0x8007,
    CouldNotEncrypt = 0x8008,
    NotTransactionalQueue = 0x8009,
    NotTransactionalMessage = 0x800A,
}
