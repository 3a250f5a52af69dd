using Waypost.ServiceModel;

namespace LockMessages;

[ServiceContract]
public interface ILockService
{
    /// <summary>Appends the text to log.txt, with the times when it was received and sent.</summary>
    [OperationContract(IsOneWay = true)]
    void SendLockMessage(string msg, DateTime sendDate);

    /// <summary>Prints the text.</summary>
    [OperationContract(IsOneWay = true)]
    void SendToOutputWindow(string msg, DateTime sendDate);
}
