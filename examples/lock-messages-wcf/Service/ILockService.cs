using System.ServiceModel;

namespace LockMessages;

[ServiceContract]
public interface ILockService
{
    /// <summary>Appends the text to log.txt, with the times when it was sent and received.</summary>
    [OperationContract(IsOneWay = true)]
    void SendLockMessage(string msg, DateTime sendDate);

    /// <summary>Prints the text.</summary>
    [OperationContract(IsOneWay = true)]
    void SendToOutputWindow(string msg, DateTime sendDate);
}
